// The kernel of upflow.BlockQuantizedMatMul, whose weights stay packed. Each task sums some rows and panels of one
// projection in its thread's scratch memory, and then applies the epilogue.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/family.h"
#include "backends/cpu/tuned/block_quantized/methods.h"
#include "backends/cpu/tuned/block_quantized/projections.h"
#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

using Op = ops::BlockQuantizedMatMul;
using enum Op::Input;

constexpr Op::Input kPanelInputs[] = {kWeights, kScales, kZeroPoints};
// Cores seldom run at one speed, and all wait for the last task.
constexpr int64_t kTasksPerThread = 4;
// Preparing an element of A takes about as long as this many multiply-adds.
constexpr double kPreparingWork = 16;

struct Output {
  std::vector<Node> products;
  Fusion fusion;
  int64_t columns;
  EntryPoint epilogue;
};

Dim RowsOf(const Type& a) { return ProductOf(std::span(*a.shape).first(a.rank() - 1)); }

struct BlockMatMul final : public kit::Kernel {
  BlockMatMul(const kit::KernelSpec& spec, Codegen& codegen, const Op& op, std::span<const Projection> projections)
      : host(codegen.host()),
        a(spec.graph.nodes.front().input(kData)),
        depth(op.depth),
        uses(spec.uses),
        packing(codegen.target(), op, spec.graph.nodes.front().input(kZeroPoints) != kNoValue),
        methods(codegen, packing, RowsOf(spec.graph.type(a))),
        conversions(WideCopies::CodeFor(codegen, spec.graph.type(a).dtype)) {
    for (const auto& [products, fusion] : projections) {
      outputs.push_back({.fusion = fusion,
                         .columns = ops::As<Op>(spec.graph.nodes[products.front()]).columns,
                         .epilogue = codegen.Code(BlockEpilogueCode{fusion.activation, products.size() > 1})});
      for (const NodeId id : products) outputs.back().products.push_back(spec.graph.nodes[id]);
    }
  }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const int64_t columns = constant.dims().front();
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(packing.PackedBytes(constant.dtype(), columns)));
    packing.Pack(constant.dtype(), columns, constant.data(), packed);
    return Ok();
  }

  // The room that an operand takes in the workspace, if it is no packed constant.
  int64_t FloatsToPack(ValueId value, kit::Tensors tensors) const {
    if (value == kNoValue || (uses[value] & UFB_USE_PACKED) != 0) return 0;
    return packing.PackedBytes(kit::DTypeOf(tensors[value]), tensors[value].dims[0]) / sizeof(float);
  }

  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  ValueId a;
  int64_t depth;
  std::vector<uint32_t> uses;
  BlockPacking packing;
  BlockMethods methods;
  WideCopies::Code conversions;
  std::vector<Output> outputs;
};

// The workspace holds the prepared A, each thread's scratch memory and sums, and then for each output its wide copies
// and the operands that are packed at launch.
class BlockMatMulInstance final : public kit::Instance {
 public:
  BlockMatMulInstance(const BlockMatMul& kernel, kit::Tensors tensors)
      : kernel_(kernel),
        rows_(CountOf(kit::DimsOf(tensors[kernel.a])) / kernel.depth),
        method_(kernel.methods.For(rows_)),
        needs_(method_.NeedsFor(rows_, kernel.depth)) {
    if (rows_ == 0) return;
    CutIntoTasks();
    workspace_floats_ = PreparedFloats() + threads_ * thread_floats_;
    for (const Output& output : kernel.outputs) {
      const ValueId a = operands_.empty() ? kernel.a : kNoValue;
      operands_.push_back({.wide = {kernel.host, kernel.conversions, tensors, a, output.fusion}});
      workspace_floats_ += operands_.back().wide.floats();
      for (const Node& product : output.products) {
        for (const Op::Input input : kPanelInputs)
          workspace_floats_ += kernel.FloatsToPack(product.input(input), tensors);
      }
    }
  }

  size_t workspace_size() const override { return workspace_floats_ * sizeof(float); }

  Status Launch(const kit::LaunchArgs& args) override {
    if (rows_ == 0) return Ok();
    auto* workspace = static_cast<float*>(args.workspace());
    float* scratch = workspace + PreparedFloats();
    const void* a = Prepare(FindOperands(args.tensors(), scratch + threads_ * thread_floats_), workspace);
    const int64_t column_parts = std::ssize(parts_);
    ForEachTask(kernel_.host, threads_, row_parts_ * column_parts, [&](int64_t task, uint32_t worker) {
      Compute(a, ShareOf(rows_, task / column_parts, row_parts_, needs_.row_unit), parts_[task % column_parts],
              scratch + worker * thread_floats_);
    });
    for (const Operands& operands : operands_) operands.wide.Narrow(args.tensors());
    return Ok();
  }

 private:
  // Those of one output, in the current launch.
  struct Operands {
    WideCopies wide;
    BlockPanels weights[2] = {};
    EpilogueArguments epilogue;
  };
  struct ColumnPart {
    size_t output;
    Interval columns;
  };

  int64_t PreparedFloats() const { return RoundedUp(needs_.prepared_floats, kLineFloats); }

  // Each part of the rows reads all the weights again, so there are as few as fit the cache and keep all threads busy.
  void CutIntoTasks() {
    const int64_t width = kernel_.packing.width();
    int64_t panels = 0;
    int64_t most_products = 0;
    for (const Output& output : kernel_.outputs) {
      panels += PiecesOf(output.columns, width) * std::ssize(output.products);
      most_products = std::max(most_products, std::ssize(output.products));
    }
    threads_ = ThreadsFor(kernel_.host, double(rows_ + 3) * kernel_.depth * panels * width);
    const int64_t fewest = PiecesOf(rows_, needs_.most_rows);
    const int64_t units = PiecesOf(rows_, needs_.row_unit);
    row_parts_ = std::min(panels < kTasksPerThread * threads_ ? RoundedUp(fewest, threads_) : fewest, units);

    const int64_t wanted = threads_ == 1 ? 1 : PiecesOf(kTasksPerThread * threads_, row_parts_);
    int64_t widest = 0;
    for (size_t index = 0; index < kernel_.outputs.size(); ++index) {
      const Output& output = kernel_.outputs[index];
      const int64_t own = PiecesOf(output.columns, width);
      const int64_t share = PiecesOf(wanted * own * std::ssize(output.products), panels);
      const int64_t parts = std::min(std::max(share, PiecesOf(own, needs_.most_columns / width)), own);
      for (int64_t part = 0; part < parts; ++part)
        parts_.push_back({index, ShareOf(output.columns, part, parts, width)});
      widest = std::max(widest, PiecesOf(own, parts) * width);
    }
    // With an odd number of lines between them, the rows of a panel's sums fall into different sets of the cache.
    sum_stride_ = (PiecesOf(widest, kLineFloats) | 1) * kLineFloats;
    sum_floats_ = PiecesOf(units, row_parts_) * needs_.row_unit * sum_stride_;
    thread_floats_ = needs_.scratch_floats + most_products * sum_floats_;
  }

  // Gives A as float32.
  const float* FindOperands(kit::Tensors tensors, float* room) {
    const auto packed = [&](ValueId value) -> const void* {
      const int64_t floats = kernel_.FloatsToPack(value, tensors);
      if (floats == 0) return value == kNoValue ? nullptr : tensors[value].data;
      kernel_.packing.Pack(kit::DTypeOf(tensors[value]), tensors[value].dims[0], tensors[value].data,
                           reinterpret_cast<std::byte*>(room));
      return std::exchange(room, room + floats);
    };
    const float* a = nullptr;
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Output& output = kernel_.outputs[index];
      Operands& operands = operands_[index];
      const kit::Tensors wide = operands.wide.Widen(tensors, std::exchange(room, room + operands.wide.floats()));
      if (index == 0) a = FloatsOf(wide[kernel_.a]);
      operands.epilogue = output.fusion.Arguments(wide, output.columns);
      for (size_t i = 0; i < output.products.size(); ++i) {
        const Node& product = output.products[i];
        operands.weights[i] = {.words = packed(product.input(kWeights)),
                               .scales = packed(product.input(kScales)),
                               .zero_points = packed(product.input(kZeroPoints))};
      }
    }
    return a;
  }

  const void* Prepare(const float* a, float* prepared) const {
    if (needs_.prepared_floats == 0) return a;
    const BlockRoundingArguments arguments{.a = a, .rows = rows_, .depth = kernel_.depth, .rounded = prepared};
    const int64_t threads = ThreadsFor(kernel_.host, kPreparingWork * rows_ * kernel_.depth);
    const int64_t parts = PiecesOf(rows_, needs_.row_unit);
    ForEachTask(kernel_.host, threads, parts, [&](int64_t part, uint32_t) {
      method_.Prepare(arguments, ShareOf(rows_, part, parts, needs_.row_unit));
    });
    return prepared;
  }

  void Compute(const void* a, Interval rows, const ColumnPart& part, float* scratch) const {
    const Output& output = kernel_.outputs[part.output];
    const Operands& operands = operands_[part.output];
    const int64_t width = kernel_.packing.width();
    float* sums = scratch + needs_.scratch_floats;
    for (size_t i = 0; i < output.products.size(); ++i) {
      method_.Sum({.a = a,
                   .rows = rows_,
                   .depth = kernel_.depth,
                   .b = kernel_.packing.From(operands.weights[i], part.columns.begin / width),
                   .panels = PiecesOf(part.columns.size(), width),
                   .sums = sums + i * sum_floats_,
                   .sum_stride = sum_stride_,
                   .scratch = scratch},
                  rows);
    }
    const BlockEpilogueArguments finishing{.sums = sums,
                                           .factors = sums + sum_floats_,
                                           .sum_stride = sum_stride_,
                                           .columns = part.columns.size(),
                                           .epilogue = operands.epilogue.From(rows.begin, part.columns.begin)};
    output.epilogue(&finishing, 0, rows.size());
  }

  const BlockMatMul& kernel_;
  int64_t rows_;
  const BlockMethod& method_;
  BlockMethod::Needs needs_;
  std::vector<Operands> operands_;
  std::vector<ColumnPart> parts_;
  int64_t row_parts_ = 0;
  int64_t threads_ = 0;
  int64_t sum_stride_ = 0;
  int64_t sum_floats_ = 0;  // Of one product in one task.
  int64_t thread_floats_ = 0;
  int64_t workspace_floats_ = 0;
};

InstanceResult BlockMatMul::Resize(kit::Tensors tensors) const {
  return std::make_unique<BlockMatMulInstance>(*this, tensors);
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const std::vector<Projection> projections = MatchProjections(Scope(planner), id);
  kit::Claim claim;
  std::vector<ValueId> read_as_they_are = {planner.node(id).input(kData)};
  for (const auto& [products, fusion] : projections) {
    fusion.AddTo(claim);
    read_as_they_are.insert(read_as_they_are.end(), {fusion.bias, fusion.addend});
    read_as_they_are.insert(read_as_they_are.end(), fusion.baked.begin(), fusion.baked.end());
  }
  for (const Projection& projection : projections) {
    for (const NodeId product : projection.products) {
      for (const Op::Input input : kPanelInputs) {
        const ValueId value = planner.node(product).input(input);
        if (planner.graph().constant(value) == nullptr || std::ranges::count(read_as_they_are, value) != 0) continue;
        claim.Bind(value, UFB_USE_PACKED);
      }
    }
  }
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const UseDef use_def(spec.graph);
  UF_ASSIGN_OR_RETURN(const Op op, ops::Parse<Op>(spec.graph.nodes.front()));
  return std::make_unique<BlockMatMul>(spec, codegen, op, MatchProjections(Scope(spec, use_def), 0));
}

}  // namespace

extern const Family kTunedMatMulBlockQuantized = {
    .name = "block-matrix", .ops = "upflow.BlockQuantizedMatMul", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
