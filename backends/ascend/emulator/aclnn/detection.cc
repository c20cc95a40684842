#include <algorithm>
#include <numeric>

#include "backends/ascend/cann/aclnn_cv.h"
#include "backends/ascend/emulator/aclnn/operator.h"

namespace upflow::emulator {
namespace {

// The caller sees to it that the first corner is the lower one.
double Overlap(const Cell* a, const Cell* b, bool is_centred) {
  double common = 1;
  double areas[] = {1, 1};
  for (int axis = 0; axis < 2; ++axis) {
    const auto edges = [&](const Cell* box) {
      const double first = box[axis].real;
      const double second = box[axis + 2].real;
      return is_centred ? std::pair(first - second / 2, first + second / 2) : std::pair(first, second);
    };
    const auto [a_low, a_high] = edges(a);
    const auto [b_low, b_high] = edges(b);
    common *= std::max(0.0, std::min(a_high, b_high) - std::max(a_low, b_low));
    areas[0] *= a_high - a_low;
    areas[1] *= b_high - b_low;
  }
  return common == 0 ? 0 : common / (areas[0] + areas[1] - common);
}

// The page does not promise that the unused rows come last, so each class has `most` of its own.
Value Suppress(const Value& boxes, const Value& scores, int64_t most, float overlap, float least, bool is_centred) {
  const int64_t classes = scores.dim(1);
  const int64_t count = scores.dim(2);
  const int64_t groups = scores.dim(0) * classes;
  const auto kernel = [=](Operands in, Cell* out) {
    const Cells corners = in[0].ReadAll();
    const Cells all_scores = in[1].ReadAll();
    std::fill_n(out, groups * most * 3, Cell{.whole = -1});
    for (int64_t group = 0; group < groups; ++group) {
      const Cell* box = &corners[group / classes * count * 4];
      const auto score = [&](int64_t index) { return all_scores[group * count + index].real; };
      Dims order(count);
      std::iota(order.begin(), order.end(), 0);
      std::erase_if(order, [&](int64_t index) { return !(score(index) > least); });
      std::ranges::sort(order, {}, [&](int64_t index) { return std::pair(-score(index), index); });
      Dims kept;
      for (const int64_t index : order) {
        const auto hides = [&](int64_t other) {
          return Overlap(box + other * 4, box + index * 4, is_centred) > overlap;
        };
        if (std::ssize(kept) == most || std::ranges::any_of(kept, hides)) continue;
        Cell* row = out + (group * most + std::ssize(kept)) * 3;
        for (const int64_t field : {group / classes, group % classes, index}) row++->whole = field;
        kept.push_back(index);
      }
    }
    return Ok();
  };
  return Compute(ACL_INT32, {groups * most, 3}, {boxes, scores}, Value::kNeedsWorkspace, kernel);
}

UF_ACLNN(aclnnNonMaxSuppression, "f16 f32",
         [](In boxes, In scores, Ints most, Floats overlap, Floats least, int32_t centred, Out out) {
           const auto is_fraction = [](Floats values) {
             return values.size() == 1 && values[0] >= 0 && values[0] <= 1;
           };
           UF_EMU_REQUIRE(most.size() == 1 && most[0] > 0 && most[0] <= 700, "a class may keep 1 to 700 boxes");
           UF_EMU_REQUIRE(is_fraction(overlap) && is_fraction(least), "each threshold must be one number from 0 to 1");
           UF_EMU_REQUIRE(scores.rank() == 3 && scores.count() > 0 && scores.type() == boxes.type(),
                          "the scores need rank 3, some elements and the type of the boxes");
           UF_EMU_REQUIRE(boxes.format() == ACL_FORMAT_ND && scores.format() == ACL_FORMAT_ND, "the format must be ND");
           UF_RETURN_IF_ERROR(RequireLike("boxes", boxes, scores.type(), {scores.dim(0), scores.dim(2), 4}));
           return out.Is(Suppress(boxes, scores, most[0], overlap[0], least[0], centred != 0));
         });

}  // namespace
}  // namespace upflow::emulator
