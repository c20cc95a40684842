// The kernel of upflow.Attention.

#include <memory>

#include "backends/cpu/tuned/attention/attender.h"

namespace upflow::cpu {
namespace {

using enum ops::Attention::Input;

bool MayBroadcastOverKeys(const Graph& graph, ValueId value) {
  if (value == kNoValue) return false;
  const Shape& shape = *graph.type(value).shape;
  return shape.empty() || !shape.back().is_static() || shape.back() == 1;
}

class AttentionKernel final : public kit::Kernel {
 public:
  AttentionKernel(const Graph& graph, const ops::Attention& op, Codegen& codegen)
      : node_(graph.nodes.front()),
        op_(op),
        attender_(codegen,
                  {.op = op,
                   .dtype = graph.type(node_.input(kQuery)).dtype,
                   .has_bias = node_.input(kBias) != kNoValue,
                   .has_mask = node_.input(kMask) != kNoValue,
                   .hides_keys = op.HidesKeys(node_)},
                  graph.type(node_.input(kQuery))[op.query_heads_inner ? 1 : 2],
                  MayBroadcastOverKeys(graph, node_.input(kBias)) || MayBroadcastOverKeys(graph, node_.input(kMask))) {}

  InstanceResult Resize(kit::Tensors tensors) const override {
    return std::make_unique<Instance>(*this, attender_.WorkspaceFloats(OperandsOf(tensors)));
  }

 private:
  class Instance final : public kit::Instance {
   public:
    Instance(const AttentionKernel& kernel, int64_t floats) : kernel_(kernel), floats_(floats) {}
    size_t workspace_size() const override { return floats_ * sizeof(float); }
    Status Launch(const kit::LaunchArgs& args) override {
      return kernel_.attender_.Run(kernel_.OperandsOf(args.tensors()), static_cast<float*>(args.workspace()));
    }

   private:
    const AttentionKernel& kernel_;
    int64_t floats_;
  };

  AttentionOperands OperandsOf(kit::Tensors tensors) const {
    return {.query = HeadView::Of(tensors, node_.input(kQuery), op_.query_heads_inner),
            .key = HeadView::Of(tensors, node_.input(kKey), op_.key_heads_inner),
            .value = HeadView::Of(tensors, node_.input(kValue), op_.value_heads_inner),
            .bias = HeadView::Of(tensors, node_.input(kBias)),
            .mask = HeadView::Of(tensors, node_.input(kMask)),
            .sinks = HeadView::Of(tensors, node_.input(kSinks)),
            .result = HeadView::Of(tensors, node_.output(0), op_.result_heads_inner),
            .starts = {tensors, node_.input(kStarts)},
            .lengths = {tensors, node_.input(kLengths)}};
  }

  Node node_;
  ops::Attention op_;
  Attender attender_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  UF_RETURN_IF_ERROR(RequireAtMostFloat32(planner.graph(), node));
  if (node.output(0) == kNoValue || node.output(1) != kNoValue) return Unsupported("the kernel keeps no scores");
  return kit::Claim{.nodes = {id}};
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::Attention>(spec.graph.nodes.front()));
  return std::make_unique<AttentionKernel>(spec.graph, op, codegen);
}

}  // namespace

extern const Family kTunedAttention = {.name = "attention", .ops = "upflow.Attention", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
