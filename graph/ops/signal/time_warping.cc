#include "graph/ops/definition.h"

namespace upflow::ops {
namespace {

// The rows and the columns of the cheapest path through a matrix of costs, from its first element to its last. Whisper
// aligns tokens with audio by it.
Result<Types> InferTimeWarping(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, 3));
  if (const Type& costs = context.input(0); costs.shape && costs.rank() == 3)
    UF_RETURN_IF_ERROR(RequireShape(context, 0, {1, costs[1], costs[2]}));
  return Single(DType::kInt32, Shape{2, context.new_symbol()});
}

constexpr OpDef kOps[] = {
    {.name = "DynamicTimeWarping", .domain = "com.microsoft", .traits = kDataDependent, .infer = InferTimeWarping}};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
