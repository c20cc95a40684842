#include "scheduler/structural/structural_op.h"

#include "scheduler/structural/callback_op.h"
#include "scheduler/structural/families.h"

namespace upflow {

Extents OffsetsOf(ExtentsView dims, ExtentsView strides, int64_t first) {
  Extents offsets{first};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    Extents longer;
    longer.reserve(offsets.size() * dims[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < dims[axis]; ++index) longer.push_back(offset + index * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

Result<Buffer> DeviceGather::MakeDense(const Buffer& view, RunControl& control) const {
  // The axes are parted where the two tables of offsets are shortest.
  const ExtentsView dims = view.dims;
  const auto entries = [&](size_t at) { return CountOf(dims.first(at)) + CountOf(dims.subspan(at)); };
  size_t best = 0;
  for (size_t at = 1; at < dims.size(); ++at) best = entries(at) < entries(best) ? at : best;
  const ExtentsView strides = *view.strides;
  UF_ASSIGN_OR_RETURN(Buffer dense, Pick(view, OffsetsOf(dims.first(best), strides.first(best), view.offset),
                                         OffsetsOf(dims.subspan(best), strides.subspan(best), 0), control));
  dense.dims = view.dims;
  return dense;
}

Result<std::unique_ptr<StructuralOp>> MakeStructuralOp(const Node& node, const StructuralContext& context) {
  if (node.custom_op != nullptr) return MakeCallbackCall(node, context);
  if (node.Is("If")) return structural::MakeIf(node, context);
  if (node.Is("Loop")) return structural::MakeLoop(node, context);
  if (node.Is("Scan")) return structural::MakeScan(node, context);
  return structural::MakeContainerOp(node, context);
}

}  // namespace upflow
