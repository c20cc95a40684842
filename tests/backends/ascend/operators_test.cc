// Every line of operator_cases.txt, in every type that it names, against the reference backend.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/backends/ascend/harness.h"
#include "tests/graph/ops/operator_cases.h"

namespace upflow::testing {
namespace {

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
  const std::vector<OperatorCase> cases = ReadOperatorCases(UPFLOW_OPERATOR_CASES);
  size_t compared = 0;
  for (const OperatorCase& each : cases) {
    if (may_decline && each.HasSpecialFloats()) continue;
    try {
      EXPECT_EQ(each.FaultOn(device, reference), "") << each.model;
      ++compared;
    } catch (const uf::Error& error) {
      EXPECT_TRUE(may_decline && error.code() == UF_UNSUPPORTED) << error.what() << "\n" << each.model;
    }
  }
  EXPECT_GT(compared, cases.size() / 2);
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
