#include "tests/graph/ops/operator_cases.h"

#include <fmt/core.h>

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

std::vector<std::string> Split(const std::string& text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t start = 0, end = 0; end != std::string::npos; start = end + separator.size()) {
    end = text.find(separator, start);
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

void AddCases(const std::string& line, std::vector<OperatorCase>& cases) {
  constexpr std::string_view kError = "error: ";
  const std::vector<std::string> sides = Split(line, " -> ");
  const std::vector<std::string> fields = Split(sides[0], "|");
  if (fields.size() < 4) throw std::runtime_error("a case needs four fields: " + line);
  std::string outputs = "y";
  for (const std::string name : {"y1", "y2"}) outputs += fields[3].find(name) != std::string::npos ? ", " + name : "";
  const std::string constants = fields[2].empty() ? "" : "<" + fields[2] + ">";
  const std::string opset = fields.size() > 4 ? fields[4] : "23";
  OperatorCase stated;
  if (sides.size() > 1 && sides[1].starts_with(kError)) {
    stated.error = sides[1].substr(kError.size());
  } else if (sides.size() > 1) {
    stated.answer = fmt::format("g () => ({}) <{}> {{}}", outputs, sides[1]);
  }
  std::vector<std::string> models;
  for (const std::string& type : TypesNamed(fields[0])) {
    std::string inputs = fields[1];
    for (size_t at = inputs.find('T'); at != std::string::npos; at = inputs.find('T')) inputs.replace(at, 1, type);
    AddAlternatives(fmt::format(R"(<ir_version: 10, opset_import: ["": {}, "upflow": 1]> g ({}) => ({}) {} {{ {} }})",
                                opset, inputs, outputs, constants, fields[3]),
                    models);
  }
  for (const std::string& model : models) cases.emplace_back(stated).model = model;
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
  return MentionsAny(model, {"RNN", "GRU", "LSTM"}) ||
         (MentionsAny(model, {"g (float["}) && MentionsAny(model, {"MatMul", "Gemm", "Einsum", "Conv", "Attention"}));
}

std::string OperatorCase::FaultOn(const uf::Device& device, const uf::Device& reference, uint32_t flags,
                                  double tolerance) const {
  if (is_stated()) flags &= ~uint32_t{UF_MODEL_NO_FALLBACK};
  if (!error.empty()) {
    const std::string message = RefusalOf(reference, model, flags).value_or("");
    if (message.find(error) == std::string::npos) return fmt::format(R"(the reference says "{}")", message);
    return RefusalOf(device, model, flags) ? "" : "it ran, but should have failed";
  }
  const uf::Model oracle = Load(reference, is_stated() ? answer : model, UF_MODEL_NO_OPTIMIZE);
  const uf::Model subject = Load(device, model, flags);
  const uf::Tensors inputs = SampleInputs(subject);
  if (is_stated()) return Difference(subject.Run(inputs), oracle.Run({}), tolerance, Relative::kToEach);
  return Difference(subject.Run(inputs), oracle.Run(inputs), tolerance);
}

}  // namespace upflow::testing
