// Every line of operator_cases.txt, in every type that it names, against the reference backend.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <map>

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

std::vector<std::string> ReadModels() {
  std::vector<std::string> models;
  std::ifstream file(UPFLOW_OPERATOR_CASES);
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

struct Setting {
  const char* chip;
  const char* path;
  bool may_decline;  // Then it must still give no wrong answer, and take most.
};

class Operators : public ::testing::TestWithParam<Setting> {};

TEST_P(Operators, AgreeWithTheReference) {
  const auto [chip, path, may_decline] = GetParam();
  const Emulator emulator(chip);
  const uf::Runtime runtime = QuietRuntime(1);
  const uf::Device reference = uf::Device::Open(runtime, "reference");
  const uf::Device device = emulator.Open(runtime, {{"path", path}});
  const std::vector<std::string> models = ReadModels();
  size_t compared = 0;
  for (const std::string& text : models) {
    // A chip that saturates has nothing to say about infinity and NaN.
    const auto mentions = [&](const char* word) { return text.find(word) != std::string::npos; };
    const bool has_special_floats = mentions("float") && (mentions("] e") || mentions("-inf"));
    if (may_decline && has_special_floats) continue;
    try {
      const uf::Model oracle = LoadText(reference, text);
      const uf::Tensors inputs = SampleInputs(oracle);
      EXPECT_EQ(Difference(LoadText(device, text).Run(inputs), oracle.Run(inputs)), "") << text;
      ++compared;
    } catch (const uf::Error& error) {
      EXPECT_TRUE(may_decline && error.code() == UF_UNSUPPORTED) << error.what() << "\n" << text;
    }
  }
  EXPECT_GT(compared, models.size() / 2);
  if (!may_decline) {
    EXPECT_EQ(emulator.violations(), "");
  }
}

std::string NameOf(const ::testing::TestParamInfo<Setting>& setting) {
  std::string name = fmt::format("{}_{}", setting.param.chip, setting.param.path);
  std::replace_if(name.begin(), name.end(), [](char letter) { return letter == '-' || letter == '.'; }, '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Ascend, Operators,
                         ::testing::Values(Setting{"910B4", "prebuilt", false}, Setting{"910B4", "compiled", false},
                                           Setting{"910B4-cann8.1", "prebuilt", false},
                                           Setting{"310P3", "prebuilt", true}),
                         NameOf);

}  // namespace
}  // namespace upflow::testing
