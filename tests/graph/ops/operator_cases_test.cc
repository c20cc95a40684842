// operator_cases.txt on the host's backends. tests/backends/ascend runs it on each emulated chip.

#include "tests/graph/ops/operator_cases.h"

#include <gtest/gtest.h>

namespace upflow::testing {
namespace {

void ExpectEveryAnswer(const char* device_name, uint32_t flags) {
  const char* plugin = UPFLOW_DECOMPOSING_BACKEND;
  const uf::Runtime runtime =
      uf::Runtime::Create({.threads = 2, .cache_dir = "", .backend_paths = &plugin, .backend_path_count = 1});
  const uf::Device reference = uf::Device::Open(runtime, "reference");
  const uf::Device device = uf::Device::Open(runtime, device_name);
  const std::vector<OperatorCase> cases = ReadOperatorCases(UPFLOW_OPERATOR_CASES);
  ASSERT_FALSE(cases.empty());
  for (const OperatorCase& each : cases) {
    try {
      EXPECT_EQ(each.FaultOn(device, reference, flags), "") << each.model;
    } catch (const uf::Error& error) {
      ADD_FAILURE() << error.what() << "\n" << each.model;
    }
  }
}

TEST(OperatorCases, HoldOnTheReferenceOnceOptimized) { ExpectEveryAnswer("reference", UF_MODEL_NO_FALLBACK); }

TEST(OperatorCases, HoldOnTheCpu) { ExpectEveryAnswer("cpu", 0); }

TEST(OperatorCases, HoldForEachDecomposition) {
  ExpectEveryAnswer("decomposing", UF_MODEL_NO_FALLBACK | UF_MODEL_NO_OPTIMIZE);
}

}  // namespace
}  // namespace upflow::testing
