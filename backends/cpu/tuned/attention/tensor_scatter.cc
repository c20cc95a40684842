// The kernel of TensorScatter. The indices are read at launch, and a cache that is also the output is not copied.

#include "graph/ops/attention/tensor_scatter.h"

#include <algorithm>
#include <memory>

#include "backends/cpu/tuned/attention/operands.h"
#include "backends/kit/aliases.h"

namespace upflow::cpu {
namespace {

struct Scatter {
  kit::Host host;
  Node node;
  ops::TensorScatter op;
};

class ScatterInstance final : public kit::Instance {
 public:
  explicit ScatterInstance(const Scatter& scatter) : scatter_(scatter) {}

  Status Launch(const kit::LaunchArgs& args) override {
    const ufb_tensor& cache = args.tensors()[scatter_.node.input(0)];
    const ufb_tensor& update = args.tensors()[scatter_.node.input(1)];
    const IndexList starts(args.tensors(), scatter_.node.input(2));
    const size_t axis = scatter_.op.AxisIn(cache.rank);
    const ops::AxisSplit split = ops::SplitAt(kit::DimsOf(cache), axis);
    const int64_t length = update.dims[axis];
    for (int64_t item = 0; item < cache.dims[0]; ++item) {
      UF_RETURN_IF_ERROR(scatter_.op.CheckStart(item, starts.At(item), length, split.extent));
    }

    const int64_t row_bytes = split.inner * SizeOf(kit::DTypeOf(cache));
    void* result = args.tensors()[scatter_.node.output(0)].data;
    const bool is_in_place = result == cache.data;
    const double bytes = double(split.outer) * (is_in_place ? length : split.extent) * row_bytes;
    ForEachTask(scatter_.host, ThreadsFor(scatter_.host, bytes), split.outer, [&](int64_t block, uint32_t) {
      const int64_t offset = block * split.extent * row_bytes;
      std::byte* to = static_cast<std::byte*>(result) + offset;
      if (!is_in_place) std::copy_n(static_cast<const std::byte*>(cache.data) + offset, split.extent * row_bytes, to);
      const std::byte* from = static_cast<const std::byte*>(update.data) + block * length * row_bytes;
      const int64_t start = starts.At(block / (split.outer / cache.dims[0])) % split.extent;
      const int64_t before_wrap = std::min(length, split.extent - start);
      std::copy_n(from, before_wrap * row_bytes, to + start * row_bytes);
      std::copy_n(from + before_wrap * row_bytes, (length - before_wrap) * row_bytes, to);
    });
    return Ok();
  }

 private:
  const Scatter& scatter_;
};

class ScatterKernel final : public kit::Kernel {
 public:
  explicit ScatterKernel(Scatter scatter) : scatter_(std::move(scatter)) {}
  InstanceResult Resize(kit::Tensors /*tensors*/) const override { return std::make_unique<ScatterInstance>(scatter_); }

 private:
  Scatter scatter_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  return kit::Claim{.nodes = {id}, .aliases = kit::AliasesOf(planner.node(id))};
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = spec.graph.nodes.front();
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::TensorScatter>(node));
  return std::make_unique<ScatterKernel>(Scatter{codegen.host(), node, op});
}

}  // namespace

extern const Family kTunedTensorScatter = {
    .name = "tensor-scatter", .ops = "TensorScatter", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
