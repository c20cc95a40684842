#include "plugin/cli/made_up.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <set>
#include <utility>

#include "plugin/cli/extents.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/stopwatch.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

using Words = std::vector<std::string>;

// For needs that no relation shows: the stride of a detector, the usual images, a window of sound, a second of it.
constexpr int64_t kLeastExtents[] = {1, 32, 224, 512, 16000};
constexpr double kMostElementsOfAGuess = 1 << 24;

Words SplitAtCommas(std::string_view text) {
  Words words(1);
  for (const char character : text) {
    if (character == ',') {
      words.emplace_back();
    } else {
      words.back() += character;
    }
  }
  for (std::string& word : words) {
    if (word == "true" || word == "false") word = word == "true" ? "1" : "0";
  }
  return words;
}

double CountOf(const uf::Dims& dims) {
  double count = 1;
  for (const int64_t extent : dims) count *= static_cast<double>(extent);
  return count;
}

size_t CountOf(const uf::Tensor& tensor) { return tensor.Describe().size / uf_dtype_size(tensor.Describe().dtype); }

// Several values fill the last axis that varies.
uf::Dims ShapeOfList(const uf_port_info& port, size_t count) {
  if (port.rank < 0) return {static_cast<int64_t>(count)};
  uf::Dims dims(port.dims, port.dims + port.rank);
  const auto last = std::find(dims.rbegin(), dims.rend(), -1);
  std::ranges::replace(dims, -1, 1);
  if (last != dims.rend()) *last = static_cast<int64_t>(static_cast<double>(count) / std::max(CountOf(dims), 1.0));
  return dims;
}

// One word stands for every element.
void Fill(const uf::Tensor& tensor, const Words& words) {
  const size_t count = CountOf(tensor);
  const int32_t dtype = tensor.Describe().dtype;
  if (words.size() != 1 && words.size() != count) {
    Refuse("{} values do not fill {}; give one, or one for each element", words.size(), TypeText(tensor));
  }
  if (dtype == UF_STRING) {
    std::vector<uf_string> texts;
    for (const std::string& word : words) texts.push_back({word.data(), word.size()});
    texts.resize(count, uf_string(texts[0]));
    uf::Check(uf_tensor_upload(tensor.get(), UF_STRING, texts.data(), count * sizeof(uf_string)));
  } else if (IsFloat(dtype)) {
    std::vector<double> numbers;
    for (const std::string& word : words) numbers.push_back(std::strtod(word.c_str(), nullptr));
    numbers.resize(count, numbers[0]);
    tensor.Upload(numbers);
  } else {
    std::vector<int64_t> numbers;
    for (const std::string& word : words) {
      const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
      if (failure != std::errc() || *end != '\0') Refuse("{} is no {}", word, uf_dtype_name(dtype));
    }
    numbers.resize(count, numbers[0]);
    tensor.Upload(numbers);
  }
}

void FillWithNoise(const uf::Tensor& tensor) {
  std::vector<float> values(CountOf(tensor));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>((i * 40503 + 7919) % 65536) / 65536;
  tensor.Upload(values);
}

// Such as "input_lengths", "x_lens" and "seqLen", but not "length_penalty".
bool IsLength(const uf_port_info& port) {
  std::string name = port.name;
  for (char& character : name) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  if (name.ends_with('s')) name.pop_back();
  return (port.dtype == UF_INT32 || port.dtype == UF_INT64) && (name.ends_with("len") || name.ends_with("length"));
}

class InputMaker {
 public:
  InputMaker(const uf::Model& model, uf::Tensors given, const Request& request)
      : model_(model),
        request_(request),
        ports_(InputsOf(model)),
        given_(std::move(given)),
        shapes_(ports_.size()),
        words_(ports_.size()) {
    for (const auto& [name, dims] : request.shapes) {
      const size_t i = FindPort(ports_, "input", name);
      if (given_[i]) Refuse("the input \"{}\" has both a file and a --shape; pass one of them", name);
      shapes_[i] = ParseDims(dims);
    }
    for (const auto& [name, text] : request.input_files) {
      if (!IsValueList(text)) continue;
      const size_t i = FindPort(ports_, "input", name);
      given_[i] = {};
      words_[i] = SplitAtCommas(text);
      if (!shapes_[i] && words_[i].size() > 1) shapes_[i] = ShapeOfList(ports_[i], words_[i].size());
      if (!shapes_[i] && ports_[i].rank < 0) shapes_[i].emplace();
    }
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (given_[i] && !IsSequence(given_[i])) shapes_[i] = given_[i].dims();
    }
  }

  bool is_spelled(size_t i) const { return !words_[i].empty(); }
  bool is_wanted(size_t i) const { return !given_[i] && (IsRequired(ports_[i]) || shapes_[i] || is_spelled(i)); }

  // Shapes for the inputs, the likeliest first.
  std::vector<Shapes> Guesses() const {
    const ExtentSolver by_names(ports_, shapes_, request_.dims);
    ExtentSolver solver = by_names;
    if (std::ranges::any_of(shapes_, std::logical_not())) {
      solver.AddRelations(model_.ExtentRelations(), [&](const std::string& input) { return IsTrue(input); });
    }
    std::vector<Shapes> guesses;
    const auto add = [&](Shapes shapes) {
      bool is_modest = true;
      for (size_t i = 0; i < shapes.size(); ++i) {
        if (!is_wanted(i)) shapes[i] = shapes_[i];
        is_modest &= !is_wanted(i) || !shapes[i] || CountOf(*shapes[i]) <= kMostElementsOfAGuess;
      }
      if (guesses.empty() || (is_modest && std::ranges::count(guesses, shapes) == 0)) guesses.push_back(shapes);
    };
    for (const int64_t least : kLeastExtents) add(solver.Solve(least));
    add(by_names.Solve(1));
    return guesses;
  }

  uf::Tensors Make(const Shapes& shapes, bool only_spelled = false) const {
    uf::Tensors inputs = given_;
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (!(only_spelled ? is_spelled(i) : is_wanted(i))) continue;
      inputs[i] = Within(fmt::format("input \"{}\"", ports_[i].name), [&] { return MakeOne(i, shapes); });
    }
    return inputs;
  }

  // Neighbours of one type share a line, as a decoder has dozens.
  void Announce(const uf::Tensors& inputs) const {
    const auto is_ours = [&](size_t i) { return is_wanted(i) && !shapes_[i] && !is_spelled(i); };
    bool any = false;
    for (size_t first = 0, end = 1; first < inputs.size(); first = end++) {
      if (!is_ours(first)) continue;
      any = true;
      const std::string type = TypeText(inputs[first]);
      while (end < inputs.size() && is_ours(end) && TypeText(inputs[end]) == type) ++end;
      Print(stderr, "upflow: note: made up \"{}\"{} as {}\n", ports_[first].name,
            end - first > 1 ? fmt::format(" to \"{}\"", ports_[end - 1].name) : "", type);
    }
    const std::string extents = ExtentsText(ports_, inputs);
    if (any && !extents.empty()) Print(stderr, "upflow: note: --dim NAME=N changes these: {}\n", extents);
  }

 private:
  bool IsTrue(const std::string& input) const {
    const auto port = std::ranges::find(ports_, input, [](const uf_port_info& each) { return std::string(each.name); });
    if (port == ports_.end()) return true;
    const size_t i = port - ports_.begin();
    if (!given_[i] || given_[i].Describe().dtype != UF_BOOL) return words_[i] != Words{"0"};
    return RawBytes(given_[i]) != std::string(1, '\0');
  }

  // The last extent that varies, past the batch, of the nearest input before this one.
  int64_t LengthBefore(size_t input, const Shapes& shapes) const {
    for (size_t i = input; i-- > 0;) {
      if (!shapes[i] || std::ssize(*shapes[i]) != ports_[i].rank) continue;
      for (size_t axis = shapes[i]->size(); axis-- > 1;) {
        if (ports_[i].dims[axis] < 0) return (*shapes[i])[axis];
      }
    }
    return 1;
  }

  uf::Tensor MakeOne(size_t i, const Shapes& shapes) const {
    const uf_port_info& port = ports_[i];
    if (!shapes[i]) Refuse("its rank is unknown; pass --shape {}=DIMS", port.name);
    uf::Tensor tensor = uf::Tensor::Zeros(port.dtype, *shapes[i]);
    if (is_spelled(i)) {
      Fill(tensor, words_[i]);
    } else if (IsFloat(port.dtype) && CountOf(tensor) > 1) {
      FillWithNoise(tensor);
    } else if (IsLength(port) && port.rank == 1) {
      Fill(tensor, {std::to_string(LengthBefore(i, shapes))});
    } else {
      Fill(tensor, {port.dtype == UF_STRING ? "text" : "1"});  // 1 is a valid index, mask, divisor and scale.
    }
    const bool is_sequence = port.kind == UF_KIND_SEQUENCE || port.kind == UF_KIND_OPTIONAL_SEQUENCE;
    return is_sequence ? uf::MakeSequence(port.dtype, {tensor}) : tensor;
  }

  const uf::Model& model_;
  const Request& request_;
  const Ports ports_;
  uf::Tensors given_;
  Shapes shapes_;             // That the user has settled.
  std::vector<Words> words_;  // By input: the values that the user has spelled.
};

// Other errors would only come again.
bool MayBlameInputs(const uf::Error& error) {
  return error.code() == UF_INVALID_ARGUMENT || error.code() == UF_INVALID_MODEL || error.code() == UF_OUT_OF_RANGE;
}

}  // namespace

bool IsValueList(std::string_view text) {
  return std::ranges::all_of(SplitAtCommas(text), [](const std::string& word) {
    char* end = nullptr;
    std::strtod(word.c_str(), &end);
    return !word.empty() && *end == '\0';
  });
}

uf::Tensors WithSpelledInputs(const uf::Model& model, uf::Tensors given, const Request& request) {
  if (std::ranges::none_of(request.input_files, IsValueList, &Assignment::value)) return given;
  const InputMaker maker(model, std::move(given), request);
  return maker.Make(maker.Guesses().front(), /*only_spelled=*/true);
}

FirstRun RunWithMadeUpInputs(const uf::Model& model, uf::Tensors given, const Request& request,
                             const uf_run_options& options) {
  const Stopwatch search;
  const InputMaker maker(model, std::move(given), request);
  const std::vector<Shapes> guesses = maker.Guesses();
  std::optional<uf::Error> first_error;
  for (const Shapes& shapes : guesses) {
    FirstRun run{.inputs = maker.Make(shapes), .search_seconds = search.seconds()};
    try {
      run.outputs = model.Run(run.inputs, options);
      maker.Announce(run.inputs);
      return run;
    } catch (const uf::Error& error) {
      if (!first_error) first_error = error;
      if (!MayBlameInputs(error)) break;
    }
  }
  maker.Announce(maker.Make(guesses.front()));
  bool made_any = false;
  for (size_t i = 0; i < model.input_count(); ++i) made_any |= maker.is_wanted(i) && !maker.is_spelled(i);
  const bool hints = made_any && MayBlameInputs(*first_error);
  throw uf::Error(first_error->code(),
                  fmt::format("{}{}", first_error->what(),
                              hints ? "\nSome inputs were made up. Choose their extents with --dim NAME=N or --shape, "
                                      "and their values with --input NAME=VALUE or a file."
                                    : ""));
}

std::string ExtentsText(const Ports& ports, const uf::Tensors& inputs) {
  std::set<std::string> seen;
  std::string text;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs[i] || IsSequence(inputs[i])) continue;
    const uf::Dims dims = inputs[i].dims();
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (std::cmp_less(axis, ports[i].rank) && ports[i].dims[axis] >= 0) continue;
      const std::string extent = fmt::format("{}={}", AxisName(ports[i], axis), dims[axis]);
      if (seen.insert(extent).second) text += (text.empty() ? "" : ", ") + extent;
    }
  }
  return text;
}

}  // namespace upflow::cli
