// Matrix products, and the FRACTAL_NZ weight format.

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

// A `rank` of 0 allows any. `b` is the call's tensor at `b_index`.
Value Product(Plan& plan, const Value& a, const Value& b, size_t b_index, int64_t rank, int8_t math_type) {
  // The small chips multiply only FRACTAL_NZ, though some shapes spare them a conversion that is counted here.
  plan.NoteCubeCall(math_type, ChipIs(k310P | k310B), b.rank() == 2 ? std::optional(b_index) : std::nullopt);
  UF_RETURN_IF_ERROR(RequireType("the right operand", b, kCubeFloats));
  UF_EMU_REQUIRE(rank == 0 || (a.rank() == rank && b.rank() == rank), "{} and {} must have rank {}", a, b, rank);
  UF_EMU_REQUIRE((a.type() == ACL_BF16) == (b.type() == ACL_BF16), "{} and {} mix bf16 with another type", a, b);
  const aclDataType type = Promote(a.type(), b.type());
  return MatMul(CubeOperand(Cast(a, type), math_type), CubeOperand(Cast(b, type), math_type));
}

Status RequireFractal(const Plan& plan, size_t index) {
  UF_EMU_REQUIRE(Find<Tensor>(plan.bindings[index].handle)->format == ACL_FORMAT_FRACTAL_NZ, "mat2 must be FRACTAL_NZ");
  return Ok();
}

Value Accumulate(const Value& addend, double beta, const Value& product, double alpha) {
  UF_RETURN_IF_ERROR(product.status());
  const Value spread = Broadcast(addend, product.dims());
  UF_RETURN_IF_ERROR(spread.status());
  return beta == 0 ? Scale(product, alpha) : Affine(Scale(product, alpha), {}, Scale(spread, beta));
}

UF_ACLNN(aclnnMatmul, kCubeFloats, [](In a, Weight b, DenseOut out, int8_t math_type) {
  return out.Takes(Product(*out.plan, a, b, 1, 0, math_type));
});
UF_ACLNN(aclnnMm, kCubeFloats, [](In a, Weight b, DenseOut out, int8_t math_type) {
  return out.Takes(Product(*out.plan, a, b, 1, 2, math_type));
});
UF_ACLNN(aclnnBatchMatMul, kCubeFloats, [](In a, In b, DenseOut out, int8_t math_type) {
  return out.Takes(Product(*out.plan, a, b, 1, 3, math_type));
});

UF_ACLNN(aclnnMatmulWeightNz, kCubeFloats, [](In a, Weight b, DenseOut out, int8_t math_type) {
  UF_RETURN_IF_ERROR(RequireFractal(*out.plan, 1));
  return out.Takes(Product(*out.plan, a, b, 1, 2, math_type));
});

Status Addmm(In addend, In a, Weight b, Scalar beta, Scalar alpha, DenseOut out, int8_t math_type) {
  UF_RETURN_IF_ERROR(RequireRank("self", addend, 1, 2));
  return out.Takes(Accumulate(addend, beta.AsReal(), Product(*out.plan, a, b, 2, 2, math_type), alpha.AsReal()));
}

UF_ACLNN(aclnnAddmm, kCubeFloats, Addmm);

UF_ACLNN(aclnnAddmmWeightNz, kCubeFloats,
         [](In addend, In a, Weight b, Scalar beta, Scalar alpha, DenseOut out, int8_t math_type) {
           UF_RETURN_IF_ERROR(RequireFractal(*out.plan, 2));
           UF_EMU_REQUIRE(b.dim(0) != 1 && b.dim(1) != 1, "mat2 is {}, but neither extent may be 1", Show(b.dims()));
           return Addmm(addend, a, b, beta, alpha, out, math_type);
         });

UF_ACLNN(aclnnBaddbmm, kCubeFloats,
         [](In addend, In a, In b, Scalar beta, Scalar alpha, DenseOut out, int8_t math_type) {
           return out.Takes(
               Accumulate(addend, beta.AsReal(), Product(*out.plan, a, b, 2, 3, math_type), alpha.AsReal()));
         });

UF_ACLNN(aclnnGemm, kCubeFloats,
         [](In a, In b, In addend, float alpha, float beta, int64_t transpose_a, int64_t transpose_b, DenseOut out,
            int8_t math_type) {
           UF_RETURN_IF_ERROR(RequireRank("C", addend, 2, 2));
           const Value product = Product(*out.plan, transpose_a != 0 ? Transpose(a) : Value(a),
                                         transpose_b != 0 ? Transpose(b) : Value(b), 1, 2, math_type);
           return out.Takes(Accumulate(addend, beta, product, alpha));
         });

// Converts the buffer in place, and rewrites the descriptor during phase 1.
UF_ACLNN(aclnnTransMatmulWeight, "f16 bf16", [](InOut weight) {
  Plan& plan = *weight.plan;
  const Layout& given = plan.computation.tensors[weight.tensor_index];
  UF_EMU_REQUIRE(weight.rank() == 2 && weight.count() > 0 && given.IsContiguous() && given.offset == 0,
                 "the weight must be a contiguous matrix with elements, at offset 0");
  const Dims stored = FractalDims(weight.dims());
  const int64_t padded = CountOf(stored);
  plan.computation.tensors[weight.tensor_index] = Layout::Contiguous(weight.type(), {padded});
  const Value buffer = Value::Argument(weight.tensor_index, weight.type(), {padded}, ACL_FORMAT_ND);
  plan.computation.outputs.push_back(
      {weight.tensor_index, ToFractal(Reshape(Slice(buffer, 0, 0, weight.count()), weight.dims()))});
  plan.copies = true;
  const auto tensor = Find<Tensor>(plan.bindings[weight.tensor_index].handle);
  tensor->format = ACL_FORMAT_FRACTAL_NZ;
  tensor->storage_dims = stored;
  tensor->layout.storage_count = padded;
  return Ok();
});

}  // namespace

extern "C" aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray* handle, aclDataType type, uint64_t* count) {
  std::shared_ptr<IntArray> shape;
  UF_CANN_TRY(Require(handle, shape, cann::kNnNullArgument));
  UF_CANN_TRY(RequirePointer(count, "weightTensorSize", cann::kNnNullArgument));
  if (shape->values.size() != 2 || shape->values[0] <= 0 || shape->values[1] <= 0 || !TypeSet("f16 bf16").Has(type)) {
    return Refuse(cann::kNnInvalidArgument, "{}{} is not a matrix of f16 or bf16", NameOf(type), Show(shape->values));
  }
  *count = CountOf(FractalDims(shape->values));
  return cann::kSuccess;
}

const bool kExported = AddExports({UF_EMU_EXPORT(aclnnCalculateMatmulWeightSizeV2)});

}  // namespace upflow::emulator
