// MatMulInteger with a constant matrix of weights, and the scaling back to float32 that dynamic quantisation puts
// after it.

#include <algorithm>

#include "backends/cpu/compiler/tuned/integer_matrix.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

enum Input : uint8_t { kA, kB, kAZero, kBZero };

// Flipping it keeps the order of bytes, and adds 128 to those that were signed.
uint8_t SignBitOf(DType dtype) { return dtype == DType::kInt8 ? 0x80 : 0; }

struct Scaled {
  Fusion fusion;
  ValueId factors = kNoValue;  // One, or one for each column. Without them the result is int32.
};

// Takes in a Cast to float32 and a Mul, and then what fits the epilogue.
Scaled Match(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph();
  Scaled scaled{Fusion(graph, id)};
  const NodeId cast = scope.Next(scaled.fusion.result);
  if (cast == kNoNode || !graph.nodes[cast].Is("Cast")) return scaled;
  const ValueId floats = graph.nodes[cast].output(0);
  const Type& type = graph.type(floats);
  const NodeId mul = scope.Next(floats);
  if (type.dtype != DType::kFloat32 || mul == kNoNode || !graph.nodes[mul].Is("Mul")) return scaled;
  const Node& node = graph.nodes[mul];
  const ValueId factors = node.input(node.input(0) == floats ? 1 : 0);
  const Type& given = graph.type(factors);
  if (factors == floats || !given.shape || given.rank() > type.rank()) return scaled;
  if (ProductOf(*given.shape) != 1 && !IsPerChannel(given, type, type.rank() - 1)) return scaled;
  Scaled fused{Fusion(graph, id), factors};
  fused.fusion.nodes = {id, cast, mul};
  fused.fusion.result = node.output(0);
  fused.fusion.Extend(scope, type.rank() - 1);
  // A baked constant is not there to be read at launch.
  return std::ranges::count(fused.fusion.baked, factors) == 0 ? fused : scaled;
}

struct IntegerMatMul final : public kit::Kernel {
  IntegerMatMul(const kit::KernelSpec& spec, Codegen& codegen, Scaled matched)
      : host(codegen.host()),
        node(spec.graph.nodes.front()),
        scaled(std::move(matched)),
        depth(spec.graph.type(node.input(kB))[0].value()),
        columns(spec.graph.type(node.input(kB))[1].value()),
        group(GroupSize(codegen.target())),
        groups(PiecesOf(depth, group)),
        width(IntegerVectors(codegen.target()) * codegen.target().float_lanes()),
        prepare_rows(codegen.Code(IntegerRowsCode{})),
        multiply(codegen.Code(IntegerMatrixCode{scaled.factors != kNoValue, scaled.fusion.activation})) {}

  int64_t column_bytes() const { return sizeof(int32_t) + groups * group; }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const size_t size = RoundedUp(columns, width) * column_bytes();
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(size));
    std::fill_n(packed, size, std::byte{0});
    const uint8_t sign_bit = SignBitOf(constant.dtype());
    for (int64_t first = 0; first < columns; first += width) {
      auto* sums = reinterpret_cast<uint32_t*>(packed + first * column_bytes());
      const int64_t count = std::min(width, columns - first);
      const int64_t step = group;
      for (int64_t k = 0; k < depth; ++k) {
        const uint8_t* from = constant.data<uint8_t>() + k * columns + first;
        int8_t* to = reinterpret_cast<int8_t*>(sums + width) + k / group * width * group + k % group;
        for (int64_t i = 0; i < count; ++i) {
          const int weight = (from[i] ^ sign_bit) - 0x80;
          to[i * step] = static_cast<int8_t>(weight);
          sums[i] += weight;
        }
      }
    }
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  Node node;
  Scaled scaled;
  int64_t depth;
  int64_t columns;
  int64_t group;
  int64_t groups;
  int64_t width;
  EntryPoint prepare_rows;
  EntryPoint multiply;
};

// The workspace holds B's zero points, the factors, A's groups and A's sums, all in elements of four bytes.
class IntegerMatMulInstance final : public kit::Instance {
 public:
  IntegerMatMulInstance(const IntegerMatMul& kernel, ExtentsView a)
      : kernel_(kernel),
        rows_(CountOf(a.first(a.size() - 1))),
        padded_columns_(RoundedUp(kernel.columns, kernel.width)),
        threads_(ThreadsFor(kernel.host, double(rows_ + 1) * kernel.depth * kernel.columns)) {}

  size_t workspace_size() const override { return (2 * padded_columns_ + rows_ * (kernel_.groups + 1)) * 4; }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    auto* b_zeros = static_cast<int32_t*>(args.workspace());
    auto* factors = reinterpret_cast<float*>(b_zeros + padded_columns_);
    Spread(tensors, kernel_.node.input(kBZero), b_zeros, [&](int64_t i) { return ZeroPoint(tensors, kB, i) - 0x80; });
    if (const ValueId id = kernel_.scaled.factors; id != kNoValue) {
      Spread(tensors, id, factors, [&](int64_t i) { return FloatsOf(tensors[id])[i]; });
    }
    const IntegerRows a = PrepareRows(tensors, reinterpret_cast<uint32_t*>(factors + padded_columns_));
    const auto* b = static_cast<const int8_t*>(tensors[kernel_.node.input(kB)].data);
    const EpilogueArguments epilogue = kernel_.scaled.fusion.Arguments(tensors, kernel_.columns);

    const int64_t column_parts = std::min(padded_columns_ / kernel_.width, 8 * threads_);
    const int64_t fewest = std::max<int64_t>(PiecesOf(rows_ * kernel_.groups, kCachedFloats), 1);
    const int64_t row_parts =
        std::min(column_parts < 4 * threads_ ? RoundedUp(fewest, threads_) : fewest, PiecesOf(rows_, kIntegerTileRows));
    ForEachTask(kernel_.host, threads_, column_parts * row_parts, [&](int64_t task, uint32_t) {
      const Interval rows = ShareOf(rows_, task / column_parts, row_parts, kIntegerTileRows);
      const Interval columns = ShareOf(kernel_.columns, task % column_parts, column_parts, kernel_.width);
      const IntegerMatrixArguments arguments{.a = a,
                                             .b = b + columns.begin * kernel_.column_bytes(),
                                             .b_zeros = b_zeros + columns.begin,
                                             .factors = factors + columns.begin,
                                             .columns = columns.size(),
                                             .epilogue = epilogue.From(0, columns.begin)};
      kernel_.multiply(&arguments, rows.begin, rows.end);
    });
    return Ok();
  }

 private:
  // Of the operand once that is made unsigned.
  int32_t ZeroPoint(kit::Tensors tensors, Input operand, int64_t index) const {
    const ValueId id = kernel_.node.input(operand == kA ? kAZero : kBZero);
    const uint8_t given = id == kNoValue ? 0 : static_cast<const uint8_t*>(tensors[id].data)[index];
    return given ^ SignBitOf(kit::DTypeOf(tensors[kernel_.node.input(operand)]));
  }

  // Gives each column its element of a parameter that may have only one.
  void Spread(kit::Tensors tensors, ValueId parameter, auto* to, const auto& element) const {
    const int64_t count = parameter == kNoValue ? 1 : CountOf(kit::DimsOf(tensors[parameter]));
    for (int64_t column = 0; column < count; ++column) to[column] = element(column);
    std::fill(to + count, to + padded_columns_, element(0));
  }

  IntegerRows PrepareRows(kit::Tensors tensors, uint32_t* room) const {
    const ufb_tensor& a = tensors[kernel_.node.input(kA)];
    const IntegerRowsArguments arguments{.source = static_cast<const uint8_t*>(a.data),
                                         .depth = kernel_.depth,
                                         .sign_bit = SignBitOf(kit::DTypeOf(a)),
                                         .rows = {.groups = room,
                                                  .sums = reinterpret_cast<int32_t*>(room + rows_ * kernel_.groups),
                                                  .group_count = kernel_.groups,
                                                  .zero_point = ZeroPoint(tensors, kA, 0)}};
    const int64_t threads = ThreadsFor(kernel_.host, 8.0 * rows_ * kernel_.depth);
    ForEachTask(kernel_.host, threads, threads, [&](int64_t task, uint32_t) {
      const Interval rows = ShareOf(rows_, task, threads, kIntegerTileRows);
      kernel_.prepare_rows(&arguments, rows.begin, rows.end);
    });
    return arguments.rows;
  }

  const IntegerMatMul& kernel_;
  int64_t rows_;
  int64_t padded_columns_;
  int64_t threads_;
};

InstanceResult IntegerMatMul::Resize(kit::Tensors tensors) const {
  return std::make_unique<IntegerMatMulInstance>(*this, kit::DimsOf(tensors[node.input(kA)]));
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const Tensor* b = planner.graph().constant(node.input(kB));
  const bool one_a_zero = node.input(kAZero) == kNoValue || ProductOf(*planner.type(node.input(kAZero)).shape) == 1;
  if (b == nullptr || b->rank() != 2 || std::ranges::count(node.inputs, node.input(kB)) > 1 || !one_a_zero) {
    return Unsupported("the tuned kernel takes a constant matrix B, and one zero point for A");
  }
  kit::Claim claim;
  Match(Scope(planner), id).fusion.AddTo(claim);
  claim.Bind(node.input(kB), UFB_USE_PACKED);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const UseDef use_def(spec.graph);
  return std::make_unique<IntegerMatMul>(spec, codegen, Match(Scope(spec, use_def), 0));
}

}  // namespace

extern const Family kTunedMatMulInteger = {
    .name = "integer-matrix", .ops = "MatMulInteger", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
