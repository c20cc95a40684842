// Concatenation of bytes: each part is brought to the whole's scale on its way into place.

#include <algorithm>

#include "backends/cpu/generic/lowering.h"
#include "backends/cpu/quantized/chain_kernel.h"
#include "graph/ops/quantized/concat.h"

namespace upflow::cpu {
namespace {

using Op = ops::QuantizedConcat;

struct Part {
  ValueId value;
  BoundProgram program;
  PanelCode code;
};

class ConcatInstance final : public kit::Instance {
 public:
  ConcatInstance(kit::Host host, std::span<const Part> parts, ValueId result, ExtentsView column_axes,
                 kit::Tensors tensors)
      : host_(host), parts_(parts), result_(result) {
    for (const Part& part : parts) {
      int64_t& columns = columns_.emplace_back(1);
      for (const int64_t axis : column_axes) columns *= tensors[part.value].dims[axis];
      row_length_ += columns;
    }
    constexpr int64_t kBlockElements = 16 << 10;
    const int64_t count = CountOf(kit::DimsOf(tensors[result]));
    rows_ = count / row_length_;
    threads_ = ThreadsFor(host, 8.0 * count);
    row_parts_ = std::min(PiecesOf(count, kBlockElements), rows_);
    column_parts_ = PiecesOf(count, kBlockElements) / row_parts_;
  }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    ForEachTask(host_, threads_, row_parts_ * column_parts_, [&](int64_t task, uint32_t) {
      auto* result = static_cast<uint8_t*>(tensors[result_].data);
      for (size_t i = 0; i < parts_.size(); result += columns_[i++]) {
        const Part& part = parts_[i];
        StepArguments steps[3];  // A load, perhaps a scaling, and the rounding.
        std::ranges::copy(part.program.arguments, steps);
        steps[0].operand = tensors[part.value].data;
        ProgramArguments program{
            .steps = steps, .result = result, .result_stride = row_length_, .operand_stride = columns_[i]};
        part.code.Run(program, ShareOf(rows_, task / column_parts_, row_parts_),
                      ShareOf(columns_[i], task % column_parts_, column_parts_, part.code.width()));
      }
    });
    return Ok();
  }

 private:
  kit::Host host_;
  std::span<const Part> parts_;
  ValueId result_;
  std::vector<int64_t> columns_;  // By part.
  int64_t row_length_ = 0;
  int64_t rows_;
  int64_t threads_;
  int64_t row_parts_;
  int64_t column_parts_;
};

class ConcatKernel final : public kit::Kernel {
 public:
  ConcatKernel(const kit::KernelSpec& spec, Codegen& codegen) : host_(codegen.host()) {
    const Graph& graph = spec.graph;
    const Node& node = graph.nodes.front();
    result_ = node.output(0);
    const int64_t rank = graph.type(result_).rank();
    const Extents order = MemoryOrder(rank, spec.layouts[result_]);
    column_axes_.assign(std::ranges::find(order, (ops::As<Op>(node).axis + rank) % rank), order.end());
    for (size_t input = Op::kFirstPart; input < node.inputs.size(); input += 3) {
      const ValueId value = node.inputs[input];
      BoundProgram program = Chain::Requantization(graph, value, *Grid::Of(graph, node, input + 1),
                                                   graph.type(result_).dtype, *Grid::Of(graph, node, Op::kResultScale));
      Dim columns = 1;
      for (const int64_t axis : column_axes_) columns = columns * graph.type(value)[axis];
      const PanelCode code = PanelCode::ForMap(codegen, program.code, FixedExtent(columns));
      parts_.push_back({value, std::move(program), code});
    }
  }

  InstanceResult Resize(kit::Tensors tensors) const override {
    return std::make_unique<ConcatInstance>(host_, parts_, result_, column_axes_, tensors);
  }

 private:
  kit::Host host_;
  ValueId result_;
  Extents column_axes_;  // In memory, the whole is a matrix, and each part is some of its columns.
  std::vector<Part> parts_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const Layout layout = planner.layout(node.output(0));
  kit::Claim claim{.nodes = {id}};
  std::vector<std::pair<ValueId, size_t>> tensors = {{node.output(0), Op::kResultScale}};
  for (size_t input = Op::kFirstPart; input < node.inputs.size(); input += 3)
    tensors.emplace_back(node.inputs[input], input + 1);
  for (const auto& [value, scale] : tensors) {
    if (!ops::Contains(ops::kBytes, planner.type(value).dtype) || !Grid::Of(planner.graph(), node, scale)) {
      return Unsupported("the kernel for bytes takes bytes with constant scales");
    }
    claim.Bind(value, UFB_USE_DEVICE, layout);
  }
  for (const auto& [value, scale] : tensors) {
    Bake(claim, node.input(scale));
    Bake(claim, node.input(scale + 1));
  }
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  return std::make_unique<ConcatKernel>(spec, codegen);
}

}  // namespace

extern const Family kByteConcat = {
    .name = "byte-concat", .ops = "upflow.QuantizedConcat", .layout = FollowInputs, .claim = Claim, .make = Make};

}  // namespace upflow::cpu
