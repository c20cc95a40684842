#include "tests/graph/ops/operator_cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <map>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "tests/support/onnx_text.h"
#include "tests/support/samples.h"

namespace upflow::testing {
namespace {

size_t FindOutsideQuotes(const std::string& text, std::string_view separator, size_t start) {
  for (bool is_quoted = false; start < text.size(); ++start) {
    if (text[start] == '"') is_quoted = !is_quoted;
    if (!is_quoted && text.compare(start, separator.size(), separator) == 0) return start;
  }
  return std::string::npos;
}

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::vector<std::string> Split(const std::string& text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t start = 0, end = 0; end != std::string::npos; start = end + separator.size()) {
    end = FindOutsideQuotes(text, separator, start);
    std::string& part = parts.emplace_back(text.substr(start, end - start));
    part.erase(part.find_last_not_of(' ') + 1).erase(0, part.find_first_not_of(' '));
  }
  return parts;
}

std::vector<std::string> TypesNamed(const std::string& names) {
  static const std::map<std::string, std::string> kGroups = {
      {"cube", "float16 bfloat16 float"},    {"floats", "cube double"},
      {"signed", "int8 int16 int32 int64"},  {"unsigned", "uint8 uint16 uint32 uint64"},
      {"numbers", "floats signed unsigned"}, {"all", "numbers bool"}};
  std::vector<std::string> types;
  for (const std::string& name : Split(names, " ")) {
    const std::vector<std::string> some = kGroups.contains(name) ? TypesNamed(kGroups.at(name)) : std::vector{name};
    types.insert(types.end(), some.begin(), some.end());
  }
  return types;
}

void AddAlternatives(const std::string& text, std::vector<std::string>& models) {
  const size_t open = text.find('`');
  if (open == std::string::npos) return models.push_back(text);
  const size_t close = text.find('`', open + 1);
  for (const std::string& choice : Split(text.substr(open + 1, close - open - 1), " / ")) {
    AddAlternatives(text.substr(0, open) + choice + text.substr(close + 1), models);
  }
}

// The field is ONNX's opset, or "ml" and that of ai.onnx.ml.
std::string Header(const std::string& opset) {
  const bool is_ml = opset.starts_with("ml ");
  return fmt::format(R"(<ir_version: 10, opset_import: ["": {}, "ai.onnx.ml": {}, "com.microsoft": 1, "upflow": 1]>)",
                     is_ml ? "21" : opset, is_ml ? opset.substr(3) : "3");
}

void AddCases(const std::string& line, std::vector<OperatorCase>& cases) {
  constexpr std::string_view kError = "error: ";
  constexpr std::string_view kPeer = "as ";
  const std::vector<std::string> sides = Split(Replaced(line, "\\n", "\n"), " -> ");
  const std::vector<std::string> fields = Split(sides[0], "|");
  if (fields.size() < 4) throw std::runtime_error("a case needs four fields: " + line);
  std::string outputs = "y";
  for (const std::string name : {"y1", "y2", "y3"}) {
    if (fields[3].find(name) != std::string::npos) outputs += ", " + name;
  }
  const std::string constants = fields[2].empty() ? "" : "<" + fields[2] + ">";
  OperatorCase stated;
  if (sides.size() > 1 && sides[1].starts_with(kError)) {
    stated.error = sides[1].substr(kError.size());
  } else if (sides.size() > 1 && sides[1].starts_with(kPeer)) {
    stated.peer = sides[1].substr(kPeer.size());
  } else if (sides.size() > 1) {
    stated.answer = fmt::format("g () => ({}) <{}> {{}}", outputs, sides[1]);
  }
  std::vector<std::string> models;
  for (const std::string& type : TypesNamed(fields[0])) {
    AddAlternatives(
        fmt::format("{} g ({}) => ({}) {} {{ {} }}", Header(fields.size() > 4 ? fields[4] : "23"),
                    type.empty() ? fields[1] : Replaced(fields[1], "T", type), outputs, constants, fields[3]),
        models);
  }
  for (const std::string& model : models) cases.emplace_back(stated).model = model;
}

std::vector<std::string> ElementsOf(const uf::Tensors& inputs) {
  std::vector<std::string> elements;
  for (const uf::Tensor& input : inputs) elements.push_back(input.get() != nullptr ? Bytes(input) : "");
  return elements;
}

uf::Model Load(const uf::Device& device, const std::string& text, uint32_t flags) {
  return uf::Model::FromMemory(device, OnnxFromText(text), {.flags = flags});
}

// Nothing if it loads and runs.
std::optional<std::string> RefusalOf(const uf::Device& device, const std::string& text, uint32_t flags) {
  try {
    const uf::Model model = Load(device, text, flags);
    model.Run(SampleInputs(model));
    return std::nullopt;
  } catch (const uf::Error& error) {
    return error.what();
  }
}

bool MentionsAny(const std::string& model, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return model.find(word) != std::string::npos; });
}

}  // namespace

std::vector<OperatorCase> ReadOperatorCases(const std::string& path) {
  std::vector<OperatorCase> cases;
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  for (std::string line; std::getline(file, line);) {
    if (!line.empty() && !line.starts_with('#')) AddCases(line, cases);
  }
  return cases;
}

bool OperatorCase::HasSpecialFloats() const {
  return MentionsAny(model, {"float"}) && MentionsAny(model, {"] e", "-inf", "{inf", "nan,", "nan}"});
}

bool OperatorCase::HasFloat32Product() const {
  return MentionsAny(model, {"RNN", "GRU", "LSTM", "QAttention"}) ||
         (MentionsAny(model, {"g (float["}) &&
          MentionsAny(model, {"MatMul", "Gemm", "Einsum", "Conv", "Attention", "MoE"}));
}

std::string OperatorCase::FaultOn(const uf::Device& device, const uf::Device& reference, uint32_t flags,
                                  double tolerance) const {
  if (is_stated()) flags &= ~uint32_t{UF_MODEL_NO_FALLBACK};
  if (!error.empty()) {
    const std::string message = RefusalOf(reference, model, flags).value_or("");
    if (message.find(error) == std::string::npos) return fmt::format(R"(the reference says "{}")", message);
    return RefusalOf(device, model, flags) ? "" : "it ran, but should have failed";
  }
  const uf::Model oracle = Load(reference, answer.empty() ? model : answer, UF_MODEL_NO_OPTIMIZE);
  const uf::Model subject = Load(device, model, flags);
  const uf::Tensors inputs = SampleInputs(subject);
  if (!answer.empty()) return Difference(subject.Run(inputs), oracle.Run({}), tolerance, Relative::kToEach);
  const uf::Tensors expected = oracle.Run(inputs);
  std::string fault = Difference(subject.Run(inputs), expected, tolerance);
  if (peer.empty() || !fault.empty()) return fault;
  const uf::Model exported =
      uf::Model::FromMemory(device, WithConstantInputs(OnnxFromText(model), 1, ElementsOf(inputs)), {.flags = flags});
  fault = Difference(exported.Run({inputs[0]}), expected, tolerance);
  return fault.empty() ? "" : "with constant operands, " + fault;
}

std::string OperatorCase::WithoutInputs(const uf::Device& reference) const {
  const uf::Tensors inputs = SampleInputs(Load(reference, model, UF_MODEL_NO_OPTIMIZE));
  return WithConstantInputs(OnnxFromText(model), 0, ElementsOf(inputs));
}

}  // namespace upflow::testing
