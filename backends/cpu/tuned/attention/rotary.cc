// The kernel of upflow.Rotary.

#include "graph/ops/attention/rotary.h"

#include <memory>

#include "backends/cpu/compiler/tuned/rotation.h"
#include "backends/cpu/tuned/attention/operands.h"
#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

// Turning an element takes about as long as this many multiply-adds.
constexpr double kWork = 8;

struct Rotation {
  kit::Host host;
  Node node;
  bool full_tables;
  EntryPoint code;
};

class RotaryInstance final : public kit::Instance {
 public:
  explicit RotaryInstance(const Rotation& rotation) : rotation_(rotation) {}

  // Heads and rows are the middle axes in whichever order they have.
  Status Launch(const kit::LaunchArgs& args) override {
    const Node& node = rotation_.node;
    const HeadView x = HeadView::Of(args.tensors(), node.input(0));
    const HeadView cos = HeadView::Of(args.tensors(), node.input(1));
    const HeadView sin = HeadView::Of(args.tensors(), node.input(2));
    const HeadView y = HeadView::Of(args.tensors(), node.output(0));
    const int64_t heads = x.items() * x.heads();
    const int64_t threads = ThreadsFor(rotation_.host, kWork * heads * x.rows() * x.columns());
    ForEachTask(rotation_.host, threads, heads, [&](int64_t task, uint32_t) {
      const auto start = [&](const HeadView& view) { return view.At(task / x.heads(), task % x.heads(), 0); };
      const RotationArguments arguments{.from = start(x),
                                        .from_stride = x.row_stride(),
                                        .to = start(y),
                                        .to_stride = y.row_stride(),
                                        .cos = start(cos),
                                        .cos_stride = cos.row_stride(),
                                        .sin = start(sin),
                                        .sin_stride = sin.row_stride(),
                                        .pairs = rotation_.full_tables ? cos.columns() / 2 : cos.columns(),
                                        .size = x.columns()};
      rotation_.code(&arguments, 0, x.rows());
    });
    return Ok();
  }

 private:
  const Rotation& rotation_;
};

class RotaryKernel final : public kit::Kernel {
 public:
  explicit RotaryKernel(Rotation rotation) : rotation_(std::move(rotation)) {}
  InstanceResult Resize(kit::Tensors /*tensors*/) const override { return std::make_unique<RotaryInstance>(rotation_); }

 private:
  Rotation rotation_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  UF_RETURN_IF_ERROR(RequireAtMostFloat32(planner.graph(), planner.node(id)));
  return kit::Claim{.nodes = {id}};
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = spec.graph.nodes.front();
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::Rotary>(node));
  const RotationCode code{FloatScalarOf(spec.graph.type(node.input(0)).dtype), op.interleaved, op.full_tables};
  return std::make_unique<RotaryKernel>(Rotation{codegen.host(), node, op.full_tables, codegen.Code(code)});
}

}  // namespace

extern const Family kTunedRotary = {.name = "rotary", .ops = "upflow.Rotary", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
