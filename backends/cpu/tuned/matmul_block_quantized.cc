// upflow.BlockQuantizedMatMul, whose weights stay packed. A single row is multiplied straight from them. For more, a
// thread expands part of a panel into its own scratch memory, and the matrix kernel reads that from the cache.

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "backends/cpu/compiler/tuned/block_quantized.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"
#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/wide_copies.h"
#include "graph/ops/quantized/block_matmul.h"

namespace upflow::cpu {
namespace {

using Op = ops::BlockQuantizedMatMul;
using enum Op::Input;

constexpr Op::Input kPanelInputs[] = {kWeights, kScales, kZeroPoints};

Fusion Match(const Scope& scope, NodeId id) {
  Fusion fusion(scope.graph(), id);
  fusion.Extend(scope, scope.graph().type(fusion.result).rank() - 1);
  return fusion;
}

struct BlockMatMul final : public kit::Kernel {
  BlockMatMul(const kit::KernelSpec& spec, Codegen& codegen, const Op& op, Fusion matched)
      : host(codegen.host()),
        node(spec.graph.nodes.front()),
        uses(spec.uses),
        op(op),
        fusion(std::move(matched)),
        format{.vectors = Product::VectorsFor(codegen.target(), op.columns),
               .bits = static_cast<int>(op.bits),
               .block_words = op.block_bytes() / 4,
               .has_zero_points = node.input(kZeroPoints) != kNoValue},
        width(format.vectors * codegen.target().float_lanes()) {
    const Type& a = spec.graph.type(node.input(kData));
    conversions = WideCopies::CodeFor(codegen, a.dtype);
    const Product::Rows rows = Product::RowsFor(ProductOf(std::span(*a.shape).first(a.rank() - 1)));
    if (rows != Product::Rows::kMany) single_row = codegen.Code(BlockRowCode{format, fusion.activation});
    if (rows == Product::Rows::kOne) return;
    expand = codegen.Code(BlockExpansionCode{format});
    product.emplace(codegen, format.vectors, fusion.activation);
  }

  // Of a packed operand, whose elements all take four bytes.
  int64_t RowsOf(DType dtype) const { return op.blocks() * (dtype == DType::kUint8 ? format.block_words : 1); }
  int64_t PackedFloats(DType dtype) const { return RowsOf(dtype) * RoundedUp(op.columns, width); }

  void PackPanels(DType dtype, const void* source, float* packed) const {
    const int64_t rows = RowsOf(dtype);
    std::fill_n(packed + PackedFloats(dtype) - rows * width, rows * width, 0);
    for (int64_t column = 0; column < op.columns; ++column) {
      float* to = packed + column / width * rows * width + column % width;
      for (int64_t index = column * rows; index < (column + 1) * rows; ++index, to += width) {
        if (SizeOf(dtype) == 2) {
          *to = LoadDouble(dtype, source, index);
        } else {
          std::memcpy(to, static_cast<const std::byte*>(source) + index * sizeof *to, sizeof *to);
        }
      }
    }
  }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(PackedFloats(constant.dtype()) * sizeof(float)));
    PackPanels(constant.dtype(), constant.data(), reinterpret_cast<float*>(packed));
    return Ok();
  }

  bool PacksAtLaunch(ValueId value) const { return value != kNoValue && (uses[value] & UFB_USE_PACKED) == 0; }

  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  Node node;
  std::vector<uint32_t> uses;
  Op op;
  Fusion fusion;
  BlockFormat format;
  int64_t width;
  WideCopies::Code conversions;
  EntryPoint single_row = nullptr;
  EntryPoint expand = nullptr;
  std::optional<Product> product;
};

// The workspace holds the wide copies, then scratch memory, then the operands that are not constants, packed.
class BlockMatMulInstance final : public kit::Instance {
 public:
  BlockMatMulInstance(const BlockMatMul& kernel, kit::Tensors tensors)
      : kernel_(kernel),
        op_(kernel.op),
        wide_(kernel.host, kernel.conversions, tensors, kernel.node.input(kData), kernel.fusion),
        rows_(CountOf(kit::DimsOf(tensors[kernel.fusion.result])) / op_.columns),
        panels_(PiecesOf(op_.columns, kernel.width)),
        threads_(ThreadsFor(kernel.host, double(rows_ + 3) * op_.depth * op_.columns)),
        // With few rows the expansion is most of the work, and had better stay in L1.
        pass_depth_(rows_ <= 16 ? 128 : 512) {
    scratch_floats_ = rows_ == 1 ? op_.blocks() * op_.block_size : threads_ * pass_depth_ * kernel.width;
    workspace_floats_ = wide_.floats() + scratch_floats_;
    for (const Op::Input input : kPanelInputs) {
      const ValueId id = kernel.node.input(input);
      if (kernel.PacksAtLaunch(id)) workspace_floats_ += kernel.PackedFloats(kit::DTypeOf(tensors[id]));
    }
  }

  size_t workspace_size() const override { return workspace_floats_ * sizeof(float); }

  Status Launch(const kit::LaunchArgs& args) override {
    auto* workspace = static_cast<float*>(args.workspace());
    float* scratch = workspace + wide_.floats();
    const BlockPanels b = FindPanels(args.tensors(), scratch + scratch_floats_);
    const kit::Tensors tensors = wide_.Widen(args.tensors(), workspace);
    const float* a = FloatsOf(tensors[kernel_.node.input(kData)]);
    const EpilogueArguments epilogue = kernel_.fusion.Arguments(tensors, op_.columns);
    if (rows_ == 1) {
      MultiplyRow(a, b, epilogue, scratch);
    } else {
      MultiplyRows(a, b, epilogue, scratch);
    }
    wide_.Narrow(args.tensors());
    return Ok();
  }

 private:
  BlockPanels FindPanels(kit::Tensors tensors, float* room) const {
    const auto find = [&](Op::Input input) -> const float* {
      const ValueId id = kernel_.node.input(input);
      if (!kernel_.PacksAtLaunch(id)) return id == kNoValue ? nullptr : FloatsOf(tensors[id]);
      kernel_.PackPanels(kit::DTypeOf(tensors[id]), tensors[id].data, room);
      return std::exchange(room, room + kernel_.PackedFloats(kit::DTypeOf(tensors[id])));
    };
    return {reinterpret_cast<const uint32_t*>(find(kWeights)), find(kScales), find(kZeroPoints)};
  }

  BlockPanels From(BlockPanels b, int64_t column) const {
    b.words += column * op_.blocks() * kernel_.format.block_words;
    b.scales += column * op_.blocks();
    if (b.zero_points != nullptr) b.zero_points += column * op_.blocks();
    return b;
  }

  void MultiplyRow(const float* a, const BlockPanels& b, const EpilogueArguments& epilogue, float* padded) const {
    if (op_.depth % op_.block_size != 0) {
      std::fill(std::copy_n(a, op_.depth, padded), padded + scratch_floats_, 0);
      a = padded;
    }
    const int64_t parts = std::min(panels_, 8 * threads_);
    ForEachTask(kernel_.host, threads_, parts, [&](int64_t task, uint32_t) {
      const Interval columns = ShareOf(op_.columns, task, parts, kernel_.width);
      const BlockRowArguments arguments{.a = a,
                                        .b = From(b, columns.begin),
                                        .blocks = op_.blocks(),
                                        .columns = columns.size(),
                                        .epilogue = epilogue.From(0, columns.begin)};
      kernel_.single_row(&arguments, 0, 1);
    });
  }

  // Each block of rows expands the weights again, so there are as few as fit the cache and keep all threads busy.
  void MultiplyRows(const float* a, const BlockPanels& b, const EpilogueArguments& epilogue, float* scratch) const {
    const Product& product = *kernel_.product;
    const int64_t fewest = PiecesOf(rows_ * std::min(op_.depth, pass_depth_), kCachedFloats);
    const int64_t row_parts =
        std::min(panels_ < 4 * threads_ ? RoundedUp(fewest, threads_) : fewest, PiecesOf(rows_, product.tile_rows()));
    ForEachTask(kernel_.host, threads_, row_parts * panels_, [&](int64_t task, uint32_t worker) {
      const Interval rows = ShareOf(rows_, task / panels_, row_parts, product.tile_rows());
      const Interval columns = ShareOf(op_.columns, task % panels_, panels_, kernel_.width);
      const BlockExpansionArguments expansion{From(b, columns.begin), scratch + worker * pass_depth_ * kernel_.width};
      for (int64_t k = 0; k < op_.depth; k += pass_depth_) {
        const int64_t end = std::min(k + pass_depth_, op_.depth);
        kernel_.expand(&expansion, k / kernel_.format.fields(), PiecesOf(end, kernel_.format.fields()));
        product.RunPass({.a = a + k,
                         .a_stride = op_.depth,
                         .depth = end - k,
                         .b = expansion.floats,
                         .columns = columns.size(),
                         .after_last_panel = expansion.floats,
                         .epilogue = epilogue.From(0, columns.begin)},
                        rows, k == 0, end == op_.depth);
      }
    });
  }

  const BlockMatMul& kernel_;
  const Op& op_;
  WideCopies wide_;
  int64_t rows_;
  int64_t panels_;
  int64_t threads_;
  int64_t pass_depth_;
  int64_t scratch_floats_;
  int64_t workspace_floats_;
};

InstanceResult BlockMatMul::Resize(kit::Tensors tensors) const {
  return std::make_unique<BlockMatMulInstance>(*this, tensors);
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const Fusion fusion = Match(Scope(planner), id);
  kit::Claim claim;
  fusion.AddTo(claim);
  for (const Op::Input input : kPanelInputs) {
    const ValueId value = node.input(input);
    const bool is_read_as_it_is = value == node.input(kData) || value == fusion.bias || value == fusion.addend ||
                                  std::ranges::count(fusion.baked, value) != 0;
    if (planner.graph().constant(value) != nullptr && !is_read_as_it_is) claim.Bind(value, UFB_USE_PACKED);
  }
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const UseDef use_def(spec.graph);
  UF_ASSIGN_OR_RETURN(const Op op, ops::Parse<Op>(spec.graph.nodes.front()));
  return std::make_unique<BlockMatMul>(spec, codegen, op, Match(Scope(spec, use_def), 0));
}

}  // namespace

extern const Family kTunedMatMulBlockQuantized = {
    .name = "block-matrix", .ops = "upflow.BlockQuantizedMatMul", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
