#include "graph/ops/attention/tensor_scatter.h"

namespace upflow::ops {
namespace {

constexpr Update kUpdates[] = {{.output = 0, .input = 0}};
constexpr OpDef kOps[] = {Define<TensorScatter>(
    {.name = "TensorScatter", .since_opset = 24, .min_inputs = 2, .max_inputs = 3, .updates = kUpdates})};
const Registration kRegistration(kOps);

}  // namespace

Result<TensorScatter> TensorScatter::Parse(AttributeReader& read) {
  return TensorScatter{.axis = read.Int("axis", -2),
                       .is_circular = read.Choice<int>("mode", {"linear", "circular"}) == 1};
}

Result<Types> TensorScatter::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 1}));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kIndices));
  if (!AllRanked(context)) return LikeInput(context);
  const Type& cache = context.input(0);
  const Type& update = context.input(1);
  UF_RETURN_IF_ERROR(RequireRank(context, 1, cache.rank()));
  UF_ASSIGN_OR_RETURN(const size_t at, ResolveAxis(axis, cache.rank()));
  if (at == 0) return InvalidModel("axis names the batch, but must name a later axis of {}", cache);
  if (cache[at].is_static() && update[at].is_static() && update[at].value() > cache[at].value()) {
    return InvalidModel("the update is {}, but cannot be longer than the cache {} on axis {}", update, cache, at);
  }
  Shape expected = *cache.shape;
  expected[at] = update[at];
  UF_RETURN_IF_ERROR(RequireShape(context, 1, expected));
  UF_RETURN_IF_ERROR(RequireShape(context, 2, {cache[0]}));
  return LikeInput(context);
}

Status TensorScatter::CheckStart(int64_t item, int64_t start, int64_t length, int64_t capacity) const {
  const int64_t last = is_circular ? INT64_MAX : capacity - length;
  if (start >= 0 && start <= last) return Ok();
  return OutOfRange("write_indices[{}] is {}, but must be 0 to {}", item, start, last);
}

}  // namespace upflow::ops
