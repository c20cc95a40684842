// MatMulInteger with a constant matrix of weights, as dynamic quantisation makes it.

#include <algorithm>

#include "backends/cpu/compiler/tuned/integer_matrix.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

enum Input : uint8_t { kA, kB, kAZero, kBZero };

// Element `index` of an 8-bit tensor.
int16_t ByteAt(const ufb_tensor& tensor, int64_t index) {
  const int16_t sign_bit = kit::DTypeOf(tensor) == DType::kInt8 ? 0x80 : 0;
  return (static_cast<const uint8_t*>(tensor.data)[index] ^ sign_bit) - sign_bit;
}

struct IntegerMatMul final : public kit::Kernel {
  IntegerMatMul(const kit::KernelSpec& spec, Toolbox& toolbox) : host(toolbox.host()), node(spec.graph.nodes.front()) {
    const Type& b = spec.graph.type(node.input(kB));
    const int vectors = toolbox.target().vector_registers / 8;
    depth = b[0].value();
    columns = b[1].value();
    pairs = PiecesOf(depth, 2);
    width = vectors * toolbox.target().float_lanes();
    code = toolbox.Code(IntegerMatrixCode{vectors, b.dtype == DType::kInt8 ? Scalar::kI8 : Scalar::kU8});
  }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const size_t size = RoundedUp(columns, width) * pairs * 2;
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(size));
    std::fill_n(packed, size, std::byte{0});
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t first = 0; first < columns; first += width) {
        const std::byte* from = constant.data() + k * columns + first;
        std::byte* to = packed + (first * pairs + k / 2 * width) * 2 + k % 2;
        for (int64_t i = 0, count = std::min(width, columns - first); i < count; ++i) to[2 * i] = from[i];
      }
    }
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  Node node;
  int64_t depth;
  int64_t columns;
  int64_t pairs;
  int64_t width;
  EntryPoint code;
};

class IntegerMatMulInstance final : public kit::Instance {
 public:
  IntegerMatMulInstance(const IntegerMatMul& kernel, ExtentsView a)
      : kernel_(kernel),
        rows_(CountOf(a.first(a.size() - 1))),
        padded_columns_(RoundedUp(kernel.columns, kernel.width)),
        threads_(ThreadsFor(kernel.host, double(rows_ + 1) * kernel.depth * kernel.columns)) {}

  size_t workspace_size() const override { return (padded_columns_ + rows_ * kernel_.pairs) * 2 * sizeof(int16_t); }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    auto* b_zeros = static_cast<int16_t*>(args.workspace());
    int16_t* a = b_zeros + padded_columns_ * 2;
    SpreadZeroPoints(tensors, b_zeros);
    ForEachTask(kernel_.host, threads_, std::min(threads_, rows_),
                [&](int64_t task, uint32_t) { Centre(tensors, ShareOf(rows_, task, std::min(threads_, rows_)), a); });

    const int64_t column_parts = std::min(padded_columns_ / kernel_.width, 4 * threads_);
    const int64_t row_parts =
        std::max(PiecesOf(rows_ * kernel_.pairs, kCachedFloats), column_parts < threads_ ? threads_ : 1);
    ForEachTask(kernel_.host, threads_, column_parts * row_parts, [&](int64_t task, uint32_t) {
      const Interval rows = ShareOf(rows_, task % row_parts, row_parts, 4);
      const Interval columns = ShareOf(kernel_.columns, task / row_parts, column_parts, kernel_.width);
      const IntegerMatrixArguments arguments{
          .a = a,
          .b = static_cast<const uint8_t*>(tensors[kernel_.node.input(kB)].data) + columns.begin * kernel_.pairs * 2,
          .b_zeros = b_zeros + columns.begin * 2,
          .pairs = kernel_.pairs,
          .columns = columns.size(),
          .result = static_cast<int32_t*>(tensors[kernel_.node.output(0)].data) + columns.begin,
          .result_stride = kernel_.columns};
      kernel_.code(&arguments, rows.begin, rows.end);
    });
    return Ok();
  }

 private:
  void SpreadZeroPoints(kit::Tensors tensors, int16_t* zeros) const {
    const ValueId id = kernel_.node.input(kBZero);
    const int64_t count = id == kNoValue ? 0 : CountOf(kit::DimsOf(tensors[id]));
    std::fill_n(zeros, padded_columns_ * 2, count == 1 ? ByteAt(tensors[id], 0) : 0);
    for (int64_t column = 0; column < std::min(count, kernel_.columns); ++column) {
      std::fill_n(zeros + column * 2, 2, ByteAt(tensors[id], column));
    }
  }

  void Centre(kit::Tensors tensors, Interval rows, int16_t* centred) const {
    const ufb_tensor a = tensors[kernel_.node.input(kA)];
    const ValueId zero_id = kernel_.node.input(kAZero);
    const int16_t zero = zero_id == kNoValue ? 0 : ByteAt(tensors[zero_id], 0);
    const int64_t depth = kernel_.depth;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      int16_t* to = centred + row * kernel_.pairs * 2;
      for (int64_t k = 0; k < depth; ++k) to[k] = ByteAt(a, row * depth + k) - zero;
      if (depth % 2 != 0) to[depth] = 0;
    }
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
  kit::Claim claim{.nodes = {id}};
  claim.Bind(node.input(kB), UFB_USE_PACKED);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Toolbox& toolbox) {
  return std::make_unique<IntegerMatMul>(spec, toolbox);
}

}  // namespace

extern const Family kTunedMatMulInteger = {
    .name = "integer-matrix", .ops = "MatMulInteger", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
