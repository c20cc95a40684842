#include "graph/ops/signal/time_warping.h"

#include "backends/reference/elements.h"
#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

Status DynamicTimeWarping(Call& call) {
  const Tensor& costs = call.input(0);
  Scratch<float> sums(costs.count());
  const ops::WarpingPath path(costs.data<float>(), costs.dims().back(), sums);
  UF_RETURN_IF_ERROR(call.AllocateOutput(0, {2, path.length()}));
  path.Store(call.output(0).mutable_data<int32_t>());
  return Ok();
}

constexpr KernelDef kKernels[] = {{"DynamicTimeWarping", DynamicTimeWarping, "com.microsoft"}};

}  // namespace

std::span<const KernelDef> TimeWarpingKernels() { return kKernels; }

}  // namespace upflow::reference
