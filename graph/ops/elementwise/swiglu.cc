#include "graph/ops/definition.h"
#include "graph/ops/formula.h"

namespace upflow::ops {
namespace {

// Swish(gate) * value, of two tensors of one shape.
struct SwiGlu {
  float alpha;

  static Result<SwiGlu> Parse(AttributeReader& read) { return SwiGlu{read.Float("alpha", 1)}; }

  Result<Types> Infer(const InferContext& context) const {
    UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
    if (AllRanked(context)) UF_RETURN_IF_ERROR(RequireShape(context, 1, *context.input(0).shape));
    return LikeInput(context);
  }

  void Decompose(Builder& b) const {
    const Expr gate = b.Op("Swish", {Widened(b, b.Input(0))}, {{"alpha", alpha}});
    OutputLikeInput(b, b.Op("Mul", {gate, Widened(b, b.Input(1))}));
  }
};

constexpr OpDef kOps[] = {Define<SwiGlu>({.name = "SwiGLU", .since_opset = 28, .min_inputs = 2, .max_inputs = 2})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
