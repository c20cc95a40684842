#include "graph/ops/ml/hash.h"

#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

Status MurmurHash3(const ops::MurmurHash3& op, Call& call) {
  const Tensor& keys = call.input(0);
  for (int64_t index = 0, count = keys.count(); index < count; ++index)
    call.output(0).mutable_data<uint32_t>()[index] = op.HashOf(keys.dtype(), keys.data(), index);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"MurmurHash3", Parsed<MurmurHash3>, "com.microsoft"}};

}  // namespace

std::span<const KernelDef> HashKernels() { return kKernels; }

}  // namespace upflow::reference
