// NonMaxSuppression. Threads take whole classes. Candidates are sorted only as far as they are reached, and each meets
// four kept boxes at a time.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "backends/cpu/native/numbers.h"
#include "graph/ops/movement/filter.h"

namespace upflow::cpu {
namespace {

constexpr int kLanes = 4;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

// A lane without a box is all zeros, which overlap nothing.
struct Boxes {
  Floats low[2];
  Floats high[2];
  Floats area;

  // One box in all lanes.
  static Boxes From(const float* numbers, bool is_centre_and_size) {
    Boxes box;
    for (const int axis : {0, 1}) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      box.low[axis] = Floats{} + (is_centre_and_size ? first - second / 2 : std::min(first, second));
      box.high[axis] = Floats{} + (is_centre_and_size ? first + second / 2 : std::max(first, second));
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
  }

  void SetLane(int lane, const Boxes& box) {
    if (lane == 0) *this = Boxes();
    for (const int axis : {0, 1}) {
      low[axis][lane] = box.low[axis][0];
      high[axis][lane] = box.high[axis][0];
    }
    area[lane] = box.area[0];
  }

  // In float32 like the threshold, so that an overlap which equals it is not above it.
  bool AnyHides(const Boxes& box, float most_overlap) const {
    const auto shared_along = [&](int axis) {
      const Floats length = (high[axis] < box.high[axis] ? high[axis] : box.high[axis]) -
                            (box.low[axis] < low[axis] ? low[axis] : box.low[axis]);
      return length > 0 ? length : Floats{};
    };
    const Floats shared = shared_along(0) * shared_along(1);
    const auto hides = shared / (box.area + area - shared) > most_overlap;
    uint64_t halves[2];
    std::memcpy(halves, &hides, sizeof halves);
    return (halves[0] | halves[1]) != 0;
  }
};

struct Limits {
  int64_t most_kept;
  float most_overlap;
  std::optional<float> least_score;  // Which is not enough itself.
};

class NonMaxSuppression final : public NativeKernel {
 public:
  NonMaxSuppression(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::NonMaxSuppression>(NodeOf(spec))) {}

  // The workspace holds each thread's scratch, and then for each class the number of boxes kept and room for them all.
  Result<size_t> Prepare(const Operands& operands) const override {
    const auto [batches, classes, boxes] = ops::SplitAt(operands.dims(1), 1);
    if (boxes > UINT32_MAX) return Unsupported("it has {} boxes, which 32 bits cannot number", boxes);
    if (boxes == 0) return size_t{0};
    return SharesOf(operands).threads() * ScratchBytes(boxes) + batches * classes * (boxes + 1) * sizeof(uint32_t);
  }

  Status Run(const Call& call) const override {
    const auto is_given = [&](size_t input) { return call.has_input(input) && call.count(input) != 0; };
    const Limits limits{.most_kept = is_given(2) ? call.IntAt(2, 0) : 0,
                        .most_overlap = is_given(3) ? *call.Input<float>(3) : 0,
                        .least_score = is_given(4) ? std::optional(*call.Input<float>(4)) : std::nullopt};
    if (limits.most_overlap < 0 || limits.most_overlap > 1) {
      return OutOfRange("iou_threshold is {}, but must be 0 to 1", static_cast<double>(limits.most_overlap));
    }
    if (call.count(1) == 0 || limits.most_kept <= 0) return call.Allocate(0, {{0, 3}}).status();

    const int64_t classes = call.dims(1)[1];
    const int64_t boxes = call.dims(1)[2];
    const int64_t rows = call.dims(1)[0] * classes;
    const Shares shares = SharesOf(call);
    auto* counts = reinterpret_cast<uint32_t*>(call.workspace<std::byte>() + shares.threads() * ScratchBytes(boxes));
    uint32_t* chosen = counts + rows;
    shares.ForEach([&](Interval share, uint32_t worker) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        counts[row] = Choose(call.Input<float>(0) + row / classes * boxes * 4,
                             std::span(call.Input<float>(1) + row * boxes, boxes), limits,
                             call.workspace<std::byte>() + worker * ScratchBytes(boxes), chosen + row * boxes);
      }
    });
    UF_RETURN_IF_ERROR(kit::CheckStop());
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, {{std::accumulate(counts, counts + rows, int64_t{0}), 3}}));
    auto* next = static_cast<int64_t*>(result);
    for (int64_t row = 0; row < rows; ++row) {
      for (const int64_t box : std::span(chosen + row * boxes, counts[row]))
        next = std::ranges::copy(std::initializer_list<int64_t>{row / classes, row % classes, box}, next).out;
    }
    return Ok();
  }

 private:
  static int64_t ScratchBytes(int64_t boxes) {
    return RoundedUp(PiecesOf(boxes, kLanes) * sizeof(Boxes) + boxes * sizeof(int64_t), 64);
  }
  Shares SharesOf(const Operands& operands) const {
    return {host(), operands.dims(1)[0] * operands.dims(1)[1], 4.0 * operands.dims(1)[2]};
  }

  // Writes the indices of the boxes that are kept, the best first, and gives their number. NaN scores are left out.
  int64_t Choose(const float* boxes, std::span<const float> scores, const Limits& limits, std::byte* scratch,
                 uint32_t* chosen) const {
    auto* kept = reinterpret_cast<Boxes*>(scratch);
    // A candidate is its negated score above its index, so that the best is the least, and the earlier of equals.
    auto* candidates = reinterpret_cast<int64_t*>(kept + PiecesOf(std::ssize(scores), kLanes));
    int64_t* end = candidates;
    for (int64_t box = 0; box < std::ssize(scores); ++box) {
      const float score = scores[box];
      if (limits.least_score ? score > *limits.least_score : !std::isnan(score)) {
        *end++ = int64_t{-OrderKeyOf(score)} << 32 | box;
      }
    }
    int64_t* sorted_end = std::is_sorted(candidates, end) ? end : candidates;
    int64_t count = 0;
    for (int64_t* next = candidates; next < end && count < limits.most_kept; ++next) {
      if (next == sorted_end) {
        sorted_end += std::min(end - next, 256 + 3 * (next - candidates));
        std::nth_element(next, sorted_end, end);
        std::sort(next, sorted_end);
      }
      if ((next - candidates) % 256 == 255 && kit::ShouldStop()) break;
      const auto index = static_cast<uint32_t>(*next);
      const Boxes box = Boxes::From(boxes + int64_t{index} * 4, op_.has_centres_and_sizes);
      const auto hides_it = [&](const Boxes& better) { return better.AnyHides(box, limits.most_overlap); };
      if (std::any_of(kept, kept + PiecesOf(count, kLanes), hides_it)) continue;
      kept[count / kLanes].SetLane(count % kLanes, box);
      chosen[count++] = index;
    }
    return count;
  }

  ops::NonMaxSuppression op_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  return std::make_unique<NonMaxSuppression>(spec, codegen);
}

}  // namespace

const Family kNonMaxSuppression = {
    .name = "non_max_suppression", .ops = "NonMaxSuppression", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
