// Softmax between two quantisations, with what attention spells around it: a mask, and NaNs made zero. The scores and
// the probabilities go through memory only as bytes.

#include <algorithm>

#include "backends/cpu/quantized/chain_kernel.h"
#include "graph/ops/quantized/linear.h"
#include "graph/ops/quantized/operands.h"
#include "graph/ops/reduction/reduce.h"

namespace upflow::cpu {
namespace {

struct ByteSoftmax {
  std::vector<NodeId> nodes;
  ValueId scores;
  ValueId mask = kNoValue;
  ValueId result = kNoValue;
  std::vector<ValueId> baked;
  bool clears_nans = false;
  Grid from{};
  Grid to{};
};

// The Where of Where(IsNaN(value), 0, value), if nothing else reads the value.
NodeId ClearerOf(const Scope& scope, ValueId value) {
  const Graph& graph = scope.graph();
  const std::vector<NodeId>& readers = scope.use_def().consumers(value);
  if (readers.size() != 2 || scope.use_def().is_output(value)) return kNoNode;
  const Node& test = graph.nodes[readers[0]];
  const Node& where = graph.nodes[readers[1]];
  if (!test.Is("IsNaN") || !where.Is("Where") || !scope.can_fuse(readers[0])) return kNoNode;
  const Tensor* zero = graph.constant(where.input(1));
  const bool clears = scope.Next(test.output(0)) == readers[1] && where.input(2) == value && zero != nullptr &&
                      zero->count() == 1 && zero->DoubleAt(0) == 0;
  return clears ? readers[1] : kNoNode;
}

std::optional<ByteSoftmax> Match(const Scope& scope, NodeId first) {
  const Graph& graph = scope.graph();
  ByteSoftmax found{.nodes = {first}, .scores = graph.nodes[first].input(0)};
  const Type& type = graph.type(found.scores);
  ValueId value = graph.nodes[first].output(0);
  const auto take = [&](NodeId id, std::string_view op) -> const Node* {
    if (id == kNoNode || !graph.nodes[id].Is(op) || graph.type(graph.nodes[id].output(0)).shape != type.shape) {
      return nullptr;
    }
    found.nodes.push_back(id);
    value = graph.nodes[id].output(0);
    return &graph.nodes[id];
  };
  if (value == kNoValue || graph.type(value).dtype != DType::kFloat32 || type.rank() < 2) return std::nullopt;

  const ValueId reals = value;
  if (const Node* add = take(scope.Next(value), "Add")) {
    found.mask = add->input(add->input(0) == reals ? 1 : 0);
    const Type& mask = graph.type(found.mask);
    if (found.mask == reals || mask.rank() < 1 || mask.shape->back() != type.shape->back()) return std::nullopt;
  }
  const Node* softmax = take(scope.Next(value), "Softmax");
  if (softmax == nullptr || ops::As<ops::Softmax>(*softmax).axis.In(type.rank()) + 1 != type.rank()) {
    return std::nullopt;
  }
  if (const Node* where = take(ClearerOf(scope, value), "Where")) {
    found.nodes.push_back(scope.use_def().producer(where->input(0)));
    found.baked.push_back(where->input(1));
    found.clears_nans = true;
  }
  const Node* quantize = take(scope.Next(value), "QuantizeLinear");
  if (quantize == nullptr || ops::As<ops::QuantizeLinear>(*quantize).precision) return std::nullopt;
  found.result = value;

  const Node& dequantize = graph.nodes[first];
  const std::optional<Grid> from = Grid::Of(graph, dequantize, 1);
  const std::optional<Grid> to = Grid::Of(graph, *quantize, 1);
  if (!from || !to || !ops::Contains(ops::kBytes, type.dtype) || !ops::Contains(ops::kBytes, graph.type(value).dtype)) {
    return std::nullopt;
  }
  found.from = *from;
  found.to = *to;
  found.baked.insert(found.baked.end(),
                     {dequantize.input(1), dequantize.input(2), quantize->input(1), quantize->input(2)});
  return found;
}

struct SoftmaxKernel final : kit::Kernel {
  SoftmaxKernel(const Graph& graph, Codegen& codegen, ByteSoftmax matched)
      : host(codegen.host()),
        softmax(std::move(matched)),
        code(codegen.Code(ByteSoftmaxCode{ScalarOfBytes(graph.type(softmax.scores).dtype),
                                          ScalarOfBytes(graph.type(softmax.result).dtype), softmax.mask != kNoValue,
                                          softmax.clears_nans})) {}

  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  ByteSoftmax softmax;
  EntryPoint code;
};

class SoftmaxInstance final : public kit::Instance {
 public:
  SoftmaxInstance(const SoftmaxKernel& kernel, kit::Tensors tensors) : kernel_(kernel) {
    const ExtentsView dims = kit::DimsOf(tensors[kernel.softmax.scores]);
    if (CountOf(dims) == 0) return;
    columns_ = dims.back();
    rows_ = CountOf(dims) / columns_;
    run_rows_ = rows_;
    if (kernel.softmax.mask != kNoValue) DescribeMask(dims, kit::DimsOf(tensors[kernel.softmax.mask]));
    constexpr double kWorkPerElement = 24;
    constexpr int64_t kBlockElements = 8 << 10;
    threads_ = ThreadsFor(kernel.host, kWorkPerElement * rows_ * columns_);
    tasks_ = std::min(PiecesOf(rows_ * columns_, kBlockElements), rows_);
  }

  size_t workspace_size() const override { return threads_ * WorkerFloats() * sizeof(float); }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    const ByteSoftmax& softmax = kernel_.softmax;
    ForEachTask(kernel_.host, threads_, tasks_, [&](int64_t task, uint32_t worker) {
      const Interval rows = ShareOf(rows_, task, tasks_);
      for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
        count = std::min(rows.end - row, run_rows_ - row % run_rows_);
        const ByteSoftmaxArguments arguments{
            .scores = static_cast<const uint8_t*>(tensors[softmax.scores].data) + row * columns_,
            .result = static_cast<uint8_t*>(tensors[softmax.result].data) + row * columns_,
            .columns = columns_,
            .mask = softmax.mask == kNoValue ? nullptr : FloatsOf(tensors[softmax.mask]) + MaskOffset(row),
            .mask_stride = mask_axes_.empty() ? 0 : mask_axes_[0].stride,
            .powers = static_cast<float*>(args.workspace()) + worker * WorkerFloats(),
            .scale = softmax.from.scale,
            .zero_point = static_cast<float>(softmax.from.zero_point),
            .result_scale = softmax.to.scale,
            .result_zero_point = softmax.to.zero_point};
        kernel_.code(&arguments, 0, count);
      }
    });
    return Ok();
  }

 private:
  struct Axis {
    int64_t extent;
    int64_t stride;
  };

  // With lines to spare, which keep the workers' prefetchers apart.
  int64_t WorkerFloats() const { return RoundedUp(columns_, kLineFloats) + 16 * kLineFloats; }

  void DescribeMask(ExtentsView dims, ExtentsView mask) {
    int64_t stride = columns_;
    for (size_t back = 2; back <= dims.size(); ++back) {
      const int64_t extent = back <= mask.size() ? mask[mask.size() - back] : 1;
      mask_axes_.push_back({dims[dims.size() - back], extent == 1 ? 0 : stride});
      stride *= extent;
    }
    run_rows_ = mask_axes_[0].extent;
  }

  int64_t MaskOffset(int64_t row) const {
    int64_t offset = 0;
    for (const Axis& axis : mask_axes_) {
      offset += row % axis.extent * axis.stride;
      row /= axis.extent;
    }
    return offset;
  }

  const SoftmaxKernel& kernel_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t run_rows_ = 0;         // Whose masks lie evenly apart.
  std::vector<Axis> mask_axes_;  // Of the rows, from the innermost out.
  int64_t threads_ = 1;
  int64_t tasks_ = 0;
};

InstanceResult SoftmaxKernel::Resize(kit::Tensors tensors) const {
  return std::make_unique<SoftmaxInstance>(*this, tensors);
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const std::optional<ByteSoftmax> softmax = Match(Scope(planner), id);
  if (!softmax) return Unsupported("the kernels for bytes take bytes with constant scales");
  kit::Claim claim{.nodes = softmax->nodes};
  for (const ValueId value : {softmax->scores, softmax->mask, softmax->result}) {
    if (value != kNoValue) claim.Bind(value, UFB_USE_DEVICE);
  }
  for (const ValueId constant : softmax->baked) Bake(claim, constant);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const UseDef use_def(spec.graph);
  std::optional<ByteSoftmax> softmax = Match(Scope(spec, use_def), 0);
  if (!softmax) return Internal("the kernel's nodes are not those that were claimed");
  return std::make_unique<SoftmaxKernel>(spec.graph, codegen, *std::move(softmax));
}

// This is the first family to see any DequantizeLinear.
Layout ResultLayout(const Planner& planner, const Node& node) { return planner.layout(node.inputs[0]); }

}  // namespace

extern const Family kByteSoftmax = {
    .name = "byte-softmax", .ops = "DequantizeLinear", .layout = ResultLayout, .claim = Claim, .make = Make};

}  // namespace upflow::cpu
