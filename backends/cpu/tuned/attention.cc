// upflow.ScaledDotProductAttention in float32, one panel of queries at a time. The scores are computed transposed, as
// keys times queries. So the keys are read where they lie, the softmax runs down columns without crossing lanes, and
// the probabilities never leave the core's cache.

#include "graph/ops/attention.h"

#include <algorithm>
#include <array>

#include "backends/cpu/compiler/tuned/attention_steps.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

// The code for one width of panel.
struct PanelCode {
  PanelCode(Toolbox& toolbox, int vectors, bool nan_to_zero)
      : product(toolbox, vectors, Activation::kClamp), softmax(toolbox.Code(PanelSoftmaxCode{vectors, nan_to_zero})) {}
  Product product;
  EntryPoint softmax;
};

struct Attention {
  kit::Host host;
  Node node;
  ops::ScaledDotProductAttention op;
  PanelCode wide;
  PanelCode narrow;  // For the last few queries.
  EntryPoint transpose;
};

// A tensor seen as [batch, heads, rows, columns], with a stride of zero along each axis that broadcasts.
struct Operand {
  Operand(ExtentsView dims, bool heads_inner) {
    int64_t stride = 1;
    for (size_t i = 1; i <= dims.size(); ++i) {
      extents[4 - i] = dims[dims.size() - i];
      strides[4 - i] = extents[4 - i] == 1 ? 0 : stride;
      stride *= extents[4 - i];
    }
    if (heads_inner) {
      std::swap(extents[1], extents[2]);
      std::swap(strides[1], strides[2]);
    }
  }

  int64_t rows() const { return extents[2]; }
  int64_t columns() const { return extents[3]; }
  int64_t row_stride() const { return strides[2]; }
  float* Row(const ufb_tensor& tensor, int64_t batch, int64_t head, int64_t row) const {
    return FloatsOf(tensor) + batch * strides[0] + head * strides[1] + row * strides[2];
  }

  std::array<int64_t, 4> extents = {1, 1, 1, 1};
  std::array<int64_t, 4> strides = {};
};

class AttentionInstance final : public kit::Instance {
 public:
  AttentionInstance(const Attention& attention, kit::Tensors tensors)
      : attention_(attention),
        query_(kit::DimsOf(tensors[attention.node.input(0)]), attention.op.query_heads_inner),
        key_(kit::DimsOf(tensors[attention.node.input(1)]), attention.op.key_heads_inner),
        value_(kit::DimsOf(tensors[attention.node.input(2)]), attention.op.value_heads_inner),
        mask_(has_mask() ? kit::DimsOf(tensors[attention.node.input(3)]) : ExtentsView(), false),
        result_(kit::DimsOf(tensors[attention.node.output(0)]), attention.op.result_heads_inner),
        heads_(result_.extents[0] * result_.extents[1]) {
    const int64_t width = attention.wide.product.width();
    const double work = double(heads_) * RoundedUp(query_.rows(), width) * key_.rows();
    threads_ = ThreadsFor(attention.host, work * (key_.columns() + value_.columns()));
    // Each part packs the values again, so heads are cut only if they do not go round.
    const int64_t wanted_parts = heads_ % threads_ == 0 ? 1 : PiecesOf(4 * threads_, heads_);
    parts_ = std::min(wanted_parts, PiecesOf(query_.rows(), width));
    scores_at_ = RoundedUp(query_.columns(), width) * width;
    values_at_ = scores_at_ + RoundedUp(key_.rows(), width) * width;
    scratch_floats_ = values_at_ + attention.wide.product.PackedFloats(value_.rows(), value_.columns());
  }

  size_t workspace_size() const override { return threads_ * scratch_floats_ * sizeof(float); }

  Status Launch(const kit::LaunchArgs& args) override {
    ForEachTask(attention_.host, threads_, heads_ * parts_, [&](int64_t task, uint32_t worker) {
      const Interval queries = ShareOf(query_.rows(), task % parts_, parts_, attention_.wide.product.width());
      RunHead(args.tensors(), task / parts_, queries, static_cast<float*>(args.workspace()) + worker * scratch_floats_);
    });
    return Ok();
  }

 private:
  bool has_mask() const { return attention_.node.input(3) != kNoValue; }

  void RunHead(kit::Tensors tensors, int64_t index, Interval queries, float* scratch) const {
    const Node& node = attention_.node;
    const auto row_of = [&](const Operand& operand, ValueId id, int64_t row) {
      return operand.Row(tensors[id], index / result_.extents[1], index % result_.extents[1], row);
    };
    const int64_t keys = key_.rows();
    float* scores = scratch + scores_at_;
    const Product& wide = attention_.wide.product;
    wide.Pack({.data = row_of(value_, node.input(2), 0),
               .depth = keys,
               .depth_stride = value_.row_stride(),
               .columns = value_.columns(),
               .column_stride = 1},
              scratch + values_at_);

    for (int64_t first = queries.begin; first < queries.end; first += wide.width()) {
      if (first != queries.begin && kit::ShouldStop()) return;
      const int64_t count = std::min(wide.width(), queries.end - first);
      const PanelCode& code = count <= attention_.narrow.product.width() ? attention_.narrow : attention_.wide;
      const int64_t width = code.product.width();
      const auto transpose = [&](const Operand& operand, ValueId id, float* panel) {
        const TransposeToPanelArguments arguments{row_of(operand, id, first), operand.row_stride(), count, panel,
                                                  width};
        attention_.transpose(&arguments, 0, operand.columns());
      };

      transpose(query_, node.input(0), scratch);
      MatrixArguments scoring{.a = row_of(key_, node.input(1), 0),
                              .a_stride = key_.row_stride(),
                              .depth = key_.columns(),
                              .b = scratch,
                              .columns = width,
                              .epilogue = {.result = scores, .result_stride = width, .scale = attention_.op.scale}};
      if (has_mask()) {
        transpose(mask_, node.input(3), scores);
        for (int64_t key = mask_.columns(); key < keys; ++key) std::copy_n(scores, width, scores + key * width);
        scoring.epilogue.addend = scores;
        scoring.epilogue.addend_stride = width;
      }
      code.product.Run(scoring, {0, keys});

      const PanelSoftmaxArguments softmax{scores};
      code.softmax(&softmax, 0, keys);

      wide.Run({.a = scores,
                .a_stride = 1,
                .depth = keys,
                .a_step = width,
                .b = scratch + values_at_,
                .columns = value_.columns(),
                .epilogue = {.result = row_of(result_, node.output(0), first), .result_stride = result_.row_stride()}},
               {0, count});
    }
  }

  const Attention& attention_;
  Operand query_;
  Operand key_;
  Operand value_;
  Operand mask_;
  Operand result_;
  int64_t heads_;  // Of the whole batch.
  int64_t threads_;
  int64_t parts_;  // Of each head's queries.
  // A thread's scratch holds a panel of queries, then one of scores, then the packed values.
  int64_t scores_at_;
  int64_t values_at_;
  int64_t scratch_floats_;
};

class AttentionKernel final : public kit::Kernel {
 public:
  explicit AttentionKernel(Attention attention) : attention_(std::move(attention)) {}
  InstanceResult Resize(kit::Tensors tensors) const override {
    return std::make_unique<AttentionInstance>(attention_, tensors);
  }

 private:
  Attention attention_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId node) {
  UF_RETURN_IF_ERROR(RequireFloat32(planner.graph(), planner.node(node)));
  return kit::Claim{.nodes = {node}};
}

KernelResult Make(const kit::KernelSpec& spec, Toolbox& toolbox) {
  const Node& node = spec.graph.nodes.front();
  UF_ASSIGN_OR_RETURN(const auto op, ops::ScaledDotProductAttention::Parse(node.attributes));
  return std::make_unique<AttentionKernel>(Attention{.host = toolbox.host(),
                                                     .node = node,
                                                     .op = op,
                                                     .wide = PanelCode(toolbox, 2, op.nan_to_zero),
                                                     .narrow = PanelCode(toolbox, 1, op.nan_to_zero),
                                                     .transpose = toolbox.Code(TransposeToPanelCode{})});
}

}  // namespace

extern const Family kTunedAttention = {
    .name = "attention", .ops = "upflow.ScaledDotProductAttention", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
