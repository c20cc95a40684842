#include "graph/ops/ml/hash.h"

namespace upflow::ops {

Result<MurmurHash3> MurmurHash3::Parse(AttributeReader& read) {
  return MurmurHash3{static_cast<uint32_t>(read.Int("seed", 0)), read.Flag("positive", true)};
}

Result<Types> MurmurHash3::Infer(const InferContext& context) const {
  using enum DType;
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kIndices | DTypes(kUint32, kUint64, kFloat32, kFloat64, kString)));
  return Single(is_unsigned ? kUint32 : kInt32, context.input(0).shape);
}

namespace {

constexpr OpDef kOps[] = {Define<MurmurHash3>({.name = "MurmurHash3", .domain = "com.microsoft"})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
