// Chains that start from bytes rather than from a product, and dynamic quantisation on its own.

#include <algorithm>

#include "backends/cpu/generic/lowering.h"
#include "backends/cpu/quantized/chain_kernel.h"

namespace upflow::cpu {
namespace {

constexpr int64_t kBlockElements = 8 << 10;
constexpr double kWorkPerElement = 8;

// Without operands that go by channel, the tensor is one long row, and is folded into rows of one panel.
bool IsFlat(const Chain& chain) { return !chain.Loads(Reach::kColumns) && !chain.Loads(Reach::kImageColumns); }

struct MapKernel final : ChainKernel {
  MapKernel(Codegen& codegen, Chain matched, size_t axis, std::optional<int64_t> channels)
      : ChainKernel(codegen, std::move(matched)),
        channel_axis(axis),
        code(PanelCode::ForMap(codegen, program(), channels)) {}

  InstanceResult Resize(kit::Tensors tensors) const override;

  size_t channel_axis;
  PanelCode code;
};

class MapInstance final : public ChainInstance {
 public:
  MapInstance(const MapKernel& kernel, kit::Tensors tensors) : ChainInstance(kernel, tensors), code_(kernel.code) {
    const ExtentsView dims = kit::DimsOf(tensors[kernel.chain().result]);
    const int64_t count = CountOf(dims);
    if (count == 0) return;
    images_ = kernel.chain().Loads(Reach::kImageColumns) ? dims[0] : 1;
    row_length_ = IsFlat(kernel.chain()) ? code_.width() : dims[kernel.channel_axis];
    image_rows_ = count / images_ / row_length_;
    rest_ = count % row_length_;
    threads_ = ThreadsFor(kernel.host(), kWorkPerElement * count);
    constexpr int64_t kLeastRows = 16;  // Over which to spread the loads of a panel's constants.
    image_parts_ = PiecesOf(image_rows_, std::max(kBlockElements / row_length_, kLeastRows));
    tasks_ = images_ * image_parts_ + (rest_ > 0 ? 1 : 0);
  }

 private:
  Block BlockOf(int64_t task) const override {
    if (task == images_ * image_parts_) return {{image_rows_, image_rows_ + 1}, {0, rest_}};
    const int64_t first = task / image_parts_ * image_rows_;
    const Interval rows = ShareOf(image_rows_, task % image_parts_, image_parts_);
    return {{first + rows.begin, first + rows.end}, {0, row_length_}};
  }

  void Compute(int64_t task, uint32_t /*worker*/, const ProgramArguments& program) const override {
    const Block block = BlockOf(task);
    ProgramArguments own = program;
    if (images_ > 1) own.image_offset = task / image_parts_ * row_length_;
    code_.Run(own, block.rows, block.columns);
  }

  const PanelCode& code_;
  int64_t images_ = 1;
  int64_t image_rows_ = 0;
  int64_t image_parts_ = 0;
  int64_t rest_ = 0;  // The elements after the last whole row of a flat tensor.
};

InstanceResult MapKernel::Resize(kit::Tensors tensors) const { return std::make_unique<MapInstance>(*this, tensors); }

// The recipe's note is the place of the first node among the claimed ones, and the channels' axis.
Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const ValueId result = planner.node(id).output(0);
  if (result == kNoValue) return Unsupported("an output is absent");
  const Layout layout = planner.layout(result);
  const size_t axis = layout == Layout::kNhwc ? 1 : std::max<size_t>(planner.type(result).rank(), 1) - 1;
  const std::optional<Chain> chain = Chain::From(Scope(planner), id, axis);
  if (!chain ||
      (!chain->dynamic_quantizer && std::ranges::count(chain->program.code.steps, Step::Op::kRound, &Step::op) == 0)) {
    return Unsupported("the kernel for bytes takes constant scales, and operands that go by element or by channel");
  }
  const auto place = std::ranges::count_if(chain->nodes, [&](NodeId node) { return node < id; });
  kit::Claim claim{.recipe = fmt::format("{} {}", place, axis)};
  chain->AddTo(claim, layout);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const std::string note(NoteOf(spec));
  const size_t axis = std::stoul(note.substr(note.find(' ')));
  const UseDef use_def(spec.graph);
  std::optional<Chain> chain = Chain::From(Scope(spec, use_def), std::stoi(note), axis);
  if (!chain) return Internal("the kernel's nodes are not those that were claimed");
  const Type& type = spec.graph.type(chain->result);
  const Dim columns = IsFlat(*chain) ? ProductOf(*type.shape) : type[axis];
  return std::make_unique<MapKernel>(codegen, *std::move(chain), axis, FixedExtent(columns));
}

Layout ResultLayout(const Planner& planner, const Node& node) {
  return node.domain.empty() ? planner.layout(node.inputs[0]) : FollowInputs(planner, node);
}

}  // namespace

extern const Family kByteMap = {.name = "byte-map",
                                .ops = "DequantizeLinear DynamicQuantizeLinear upflow.QuantizedAdd upflow.QuantizedMul",
                                .layout = ResultLayout,
                                .claim = Claim,
                                .make = Make};

}  // namespace upflow::cpu
