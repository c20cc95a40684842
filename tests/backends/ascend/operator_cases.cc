#include "tests/backends/ascend/operator_cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <stdexcept>

#include "tests/backends/ascend/harness.h"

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

}  // namespace

std::vector<std::string> ReadModels(const std::string& path) {
  std::vector<std::string> models;
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const std::vector<std::string> fields = Split(line, "|");
    std::string outputs = "y";
    for (const std::string name : {"y1", "y2"}) outputs += fields[3].find(name) != std::string::npos ? ", " + name : "";
    const std::string constants = fields[2].empty() ? "" : "<" + fields[2] + ">";
    const std::string opset = fields.size() > 4 ? fields[4] : "23";
    for (const std::string& type : TypesNamed(fields[0])) {
      std::string inputs = fields[1];
      for (size_t at = inputs.find('T'); at != std::string::npos; at = inputs.find('T')) inputs.replace(at, 1, type);
      AddAlternatives(fmt::format(R"(<ir_version: 10, opset_import: ["": {}, "upflow": 1]> g ({}) => ({}) {} {{ {} }})",
                                  opset, inputs, outputs, constants, fields[3]),
                      models);
    }
  }
  return models;
}

bool HasSpecialFloats(const std::string& model) {
  const auto mentions = [&](const char* word) { return model.find(word) != std::string::npos; };
  return mentions("float") && (mentions("] e") || mentions("-inf"));
}

bool HasFloat32Product(const std::string& model) {
  const auto mentions = [&](const char* word) { return model.find(word) != std::string::npos; };
  return mentions("g (float[") &&
         std::ranges::any_of(std::array{"MatMul", "Gemm", "Einsum", "Conv", "Attention"}, mentions);
}

std::string DifferenceFromReference(const uf::Device& device, const uf::Device& reference, const std::string& model,
                                    double tolerance) {
  const uf::Model oracle = LoadText(reference, model);
  const uf::Tensors inputs = SampleInputs(oracle);
  return Difference(LoadText(device, model).Run(inputs), oracle.Run(inputs), tolerance);
}

}  // namespace upflow::testing
