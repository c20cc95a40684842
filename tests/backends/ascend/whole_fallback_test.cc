// What becomes of a node whose pieces the device does not all take.

#include <gmock/gmock.h>

#include <string>

#include "tests/backends/ascend/harness.h"
#include "tests/support/onnx_text.h"

namespace upflow::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// CANN has no call for the layer, and it has too many steps to unroll.
std::string PlanOn(const char* chip) {
  const Emulator emulator(chip);
  const std::string model = OnnxFromText(
      "g (float[5000, 2, 3] x, float[1, 16, 3] w, float[1, 16, 4] r) => (y) { "
      "h = LSTM<direction = \"reverse\">(x, w, r)  y = Softsign(h) }");
  return uf::Model::FromMemory(emulator.Open(QuietRuntime()), model).Describe();
}

TEST(Decomposition, KeepsARecurrentLayerOnADeviceThatTakesItsPieces) {
  EXPECT_THAT(PlanOn("910B4"), AllOf(HasSubstr("Scan"), Not(HasSubstr("LSTM"))));
}

// The 310P has no float32 product.
TEST(Decomposition, GivesWayToAFallbackThatHasTheWholeOperator) {
  EXPECT_THAT(PlanOn("310P3"), AllOf(HasSubstr("LSTM"), Not(HasSubstr("Scan")), Not(HasSubstr("Softsign"))));
}

}  // namespace
}  // namespace upflow::testing
