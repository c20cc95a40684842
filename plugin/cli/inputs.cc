#include "plugin/cli/inputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <set>

#include "plugin/cli/conversion.h"
#include "plugin/cli/files.h"
#include "plugin/cli/npy.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

NamedValue ParsePb(int32_t kind, std::string_view bytes) {
  NamedValue parsed;
  parsed.value = uf::Tensor::ParseOnnx(kind, bytes, &parsed.name);
  return parsed;
}

NpzArchive OpenArchive(const std::string& path) {
  std::string bytes = ReadFile(path);
  return Within(path, [&] { return NpzArchive(std::move(bytes)); });
}

uf::Tensor OneArrayOf(const std::string& path, std::string_view name) {
  const NpzArchive archive = OpenArchive(path);
  return Within(path, [&] { return archive.Read(archive.names().size() == 1 ? archive.names()[0] : name); });
}

// The port that the file's own name selects.
std::optional<size_t> PortByName(const ValueFile& file, const Ports& ports) {
  for (size_t i = 0; i < ports.size(); ++i) {
    try {
      if (file.Read(ports[i].kind).name == ports[i].name) return i;
    } catch (const uf::Error&) {
      continue;  // It is another kind of message.
    }
  }
  return std::nullopt;
}

// Older exporters list weights among the inputs, and their files count only the other inputs.
size_t PortByPosition(size_t number, size_t file_count, const Ports& ports) {
  std::vector<size_t> order, skipped;
  for (size_t i = 0; i < ports.size(); ++i) {
    (ports[i].has_default != 0 && file_count < ports.size() ? skipped : order).push_back(i);
  }
  order.insert(order.end(), skipped.begin(), skipped.end());
  if (number >= order.size()) Refuse("it names no input, and the model has only {}", ports.size());
  return order[number];
}

// Each input that is not given yet takes the array of its name, or else that of its position. Other arrays are left.
void FillFromArchive(const NpzArchive& archive, const Ports& ports, uf::Tensors& inputs) {
  std::set<std::string> unused(archive.names().begin(), archive.names().end());
  const auto take = [&](const std::string& name, size_t port) {
    unused.erase(name);
    if (!inputs[port]) inputs[port] = archive.Read(name);
  };
  for (size_t i = 0; i < ports.size(); ++i) {
    if (archive.Has(ports[i].name)) take(ports[i].name, i);
  }
  const auto is_missing = [&](const uf_port_info& port) { return IsRequired(port) && !inputs[&port - ports.data()]; };
  if (unused.size() == archive.names().size() || std::ranges::any_of(ports, is_missing)) {
    const auto positional = [](size_t number) { return fmt::format("arr_{}", number); };  // As numpy.savez names them.
    size_t count = 0;
    while (unused.contains(positional(count))) ++count;
    for (size_t number = 0; number < count; ++number) {
      take(positional(number), Within(positional(number), [&] { return PortByPosition(number, count, ports); }));
    }
  }
  // One of them may be a misspelt input, whose default would then pass unnoticed.
  if (!unused.empty() && std::ranges::any_of(inputs, std::logical_not())) {
    Print(stderr, "upflow: note: these arrays name no input: \"{}\"\n", fmt::join(unused, "\" \""));
  }
}

// NumPy writes float64 and int64 unasked. Strings and numbers are left for the run to refuse.
void ConvertToPorts(const Ports& ports, uf::Tensors& inputs) {
  for (size_t i = 0; i < ports.size(); ++i) {
    const int32_t wanted = ports[i].dtype, given = inputs[i] ? inputs[i].Describe().dtype : wanted;
    if (given == wanted || given == UF_STRING || wanted == UF_STRING) continue;
    if (IsSequence(inputs[i]) && inputs[i].dims()[0] == 0) continue;  // It has no type.
    const std::string input = fmt::format("input \"{}\"", ports[i].name);
    inputs[i] = Within(input, [&] { return Converted(inputs[i], wanted); });
    Print(stderr, "upflow: note: converted {} from {} to {}\n", input, uf_dtype_name(given), uf_dtype_name(wanted));
  }
}

}  // namespace

ValueFile::ValueFile(std::string path, std::string_view array_name) : path_(std::move(path)) {
  if (path_.ends_with(".npz")) {
    as_tensor_ = NamedValue{.value = OneArrayOf(path_, array_name)};
    return;
  }
  const bool is_npy = path_.ends_with(".npy");
  if (!is_npy && !path_.ends_with(".pb")) Refuse("{}: expected a .npy, a .npz or a .pb file", path_);
  const std::string bytes = ReadFile(path_);
  if (is_npy) {
    as_tensor_ = NamedValue{.value = Within(path_, [&] { return ParseNpy(bytes); })};
    return;
  }
  try {
    as_tensor_ = ParsePb(UF_KIND_TENSOR, bytes);
  } catch (const uf::Error&) {
    as_tensor_.reset();  // Read() reports this if the file has to be a tensor.
  }
}

NamedValue ValueFile::Read(int32_t kind) const {
  if (as_tensor_ && (kind == UF_KIND_TENSOR || !path_.ends_with(".pb"))) return *as_tensor_;
  const std::string bytes = ReadFile(path_);
  return Within(path_, [&] { return ParsePb(kind, bytes); });
}

InputSet::InputSet(const std::string& source, const std::vector<Assignment>& named, Types types)
    : source_(source), types_(types) {
  if (source.ends_with(".npz")) {
    archive_ = OpenArchive(source);
  } else if (!source.empty()) {
    for (const auto& [number, path] : ListNumbered(source, "input_", ".pb")) numbered_.emplace_back(number, path);
  }
  for (const auto& [name, path] : named) {
    if (!IsValueList(path)) named_.emplace_back(name, ValueFile(path, name));
  }
}

uf::Tensors InputSet::Given(const Ports& ports) const {
  std::vector<const ValueFile*> files(ports.size());
  for (const auto& [number, file] : numbered_) {
    std::optional<size_t> port = PortByName(file, ports);
    if (!port) port = Within(file.path(), [&] { return PortByPosition(number, numbered_.size(), ports); });
    if (files[*port] != nullptr) {
      Refuse("{} and {} are both for the input \"{}\"", files[*port]->path(), file.path(), ports[*port].name);
    }
    files[*port] = &file;
  }
  for (const auto& [name, file] : named_) files[FindPort(ports, "input", name)] = &file;
  uf::Tensors inputs(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (files[i] != nullptr) inputs[i] = files[i]->Read(ports[i].kind).value;
  }
  if (archive_) Within(source_, [&] { FillFromArchive(*archive_, ports, inputs); });
  if (types_ == Types::kConverted) ConvertToPorts(ports, inputs);
  return inputs;
}

uf::Tensors InputSet::Bind(const uf::Model& model, const Request& request) const {
  const Ports ports = InputsOf(model);
  uf::Tensors inputs = WithSpelledInputs(model, Given(ports), request);
  std::string missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs[i] && IsRequired(ports[i])) missing += fmt::format("\n  \"{}\": {}", ports[i].name, TypeText(ports[i]));
  }
  if (!missing.empty())
    Refuse("inputs are missing; pass --input NAME=FILE, --input NAME=VALUE or --inputs DIR for:{}", missing);
  return inputs;
}

FirstRun InputSet::MakeUpAndRun(const uf::Model& model, const Request& request, const uf_run_options& options) const {
  return RunWithMadeUpInputs(model, Given(InputsOf(model)), request, options);
}

std::vector<InputSet> ReadInputSets(const Request& request) {
  if (request.input_folders.empty()) return {InputSet("", request.input_files)};
  std::vector<InputSet> sets;
  sets.reserve(request.input_folders.size());
  for (const std::string& folder : request.input_folders) sets.emplace_back(folder, request.input_files);
  return sets;
}

}  // namespace upflow::cli
