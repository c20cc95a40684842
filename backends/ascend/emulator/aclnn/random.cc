// Like CANN's generator, this one has no state: a seed and an offset name a place in a sequence. Its numbers are not
// those of a card.

#include <cmath>
#include <numbers>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/emulator/aclnn/operator.h"

namespace upflow::emulator {
namespace {

// The finaliser of SplitMix64.
uint64_t Mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// In [0, 1), with the bits that float32 holds.
double UniformAt(uint64_t seed, uint64_t place) {
  return static_cast<double>(Mix(Mix(seed) + (place + 1) * 0x9e3779b97f4a7c15) >> 40) * 0x1p-24;
}

Status Fill(const Output& out, uint64_t offset, const std::function<double(uint64_t)>& at) {
  UF_EMU_REQUIRE(offset % 4 == 0, "the offset is {}, but must be a multiple of 4", offset);
  return out.Is(
      Compute(out.type(), out.dims(), {}, Value::kArithmetic, [=, count = out.count()](Operands, Cell* cells) {
        for (int64_t i = 0; i < count; ++i) cells[i].real = at(offset + i);
        return Ok();
      }));
}

UF_ACLNN(aclnnInplaceUniform, kFloats, [](InOut self, double from, double to, uint64_t seed, uint64_t offset) {
  UF_EMU_REQUIRE(from <= to, "from is {}, which is above to, {}", from, to);
  return Fill(self, offset, [=](uint64_t place) { return std::lerp(from, to, UniformAt(seed, place)); });
});

UF_ACLNN(aclnnInplaceNormal, kFloats, [](InOut self, float mean, float deviation, int64_t seed, int64_t offset) {
  UF_EMU_REQUIRE(deviation >= 0, "std is {}, but cannot be negative", deviation);
  return Fill(self, offset, [=](uint64_t place) {
    const double radius = std::sqrt(-2 * std::log(1 - UniformAt(seed, place)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * UniformAt(~seed, place));
  });
});

UF_ACLNN(aclnnMultinomial, kFloats,
         [](In weights, int64_t samples, bool replaces, int64_t seed, int64_t offset, Out out) {
           if (!replaces || weights.rank() != 2) return Unsupported("the emulator draws from rows, with replacement");
           UF_EMU_REQUIRE(samples > 0 && weights.count() > 0 && offset % 4 == 0,
                          "it needs samples, weights, and an offset that 4 divides");
           const int64_t rows = weights.dim(0);
           const int64_t classes = weights.dim(1);
           const auto kernel = [=](Operands in, Cell* drawn) {
             Cells sums = in[0].ReadAll();
             for (int64_t row = 0; row < rows; ++row) {
               Cell* sum = &sums[row * classes];
               for (int64_t i = 1; i < classes; ++i) sum[i].real += sum[i - 1].real;
               for (int64_t at = row * samples; at < (row + 1) * samples; ++at) {
                 const double mark = UniformAt(seed, offset + at) * sum[classes - 1].real;
                 drawn[at].whole = 0;
                 while (drawn[at].whole < classes - 1 && sum[drawn[at].whole].real <= mark) ++drawn[at].whole;
               }
             }
             return Ok();
           };
           return out.Is(Compute(ACL_INT64, {rows, samples}, {weights}, Value::kNeedsWorkspace, kernel));
         });

}  // namespace
}  // namespace upflow::emulator
