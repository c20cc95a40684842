// MatMul and Gemm. A constant B is packed once; any other is packed into the workspace at each launch.
// With 16-bit floats B stays as it is, which halves the traffic, and the rest is computed in float32 in the workspace.

#include "graph/ops/linear/matmul.h"

#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"
#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

struct MatMul {
  ValueId a;
  ValueId b;
  bool transpose_b;
  bool b_is_packed;
  Fusion fusion;
  WideCopies::Code conversions;
};

Result<MatMul> Match(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph();
  const Node& node = graph.nodes[id];
  const DType dtype = graph.type(node.input(0)).dtype;
  if (dtype != DType::kFloat16 && dtype != DType::kBfloat16) UF_RETURN_IF_ERROR(RequireFloat32(graph, node));
  MatMul matmul{.a = node.input(0),
                .b = node.input(1),
                .b_is_packed = scope.is_constant(node.input(1)) && node.input(0) != node.input(1),
                .fusion = Fusion(graph, id)};
  // A vector B leaves the result without an axis of columns.
  const size_t column_axis = graph.type(node.output(0)).rank() - (graph.type(matmul.b).rank() > 1 ? 1 : 0);
  if (node.Is("Gemm")) {
    const auto gemm = ops::As<ops::Gemm>(node);
    if (gemm.transpose_a) return Unsupported("the tuned kernel does not transpose A");
    const ValueId c = node.input(2);
    if (c != kNoValue && (gemm.beta != 1 || !matmul.fusion.TakeSummand(graph, c, column_axis))) {
      return Unsupported("the tuned kernel takes a C that is a row or a whole matrix, with a beta of 1");
    }
    matmul.transpose_b = gemm.transpose_b;
    matmul.fusion.coefficients.scale = gemm.alpha;
  }
  matmul.fusion.Extend(scope, column_axis);
  return matmul;
}

// The matrices in B.
struct Stack {
  Stack(ExtentsView dims, bool transposed) : transposed(transposed) {
    const size_t rank = dims.size();
    count = rank > 2 ? CountOf(dims.first(rank - 2)) : 1;
    depth = rank == 1 || transposed ? dims.back() : dims[rank - 2];
    columns = rank == 1 ? 1 : dims[transposed ? 0 : rank - 1];
  }

  void Pack(const Product& product, const void* b, int64_t index, Interval part, float* packed) const {
    const int64_t column_stride = transposed ? depth : 1;
    const int64_t first = index * depth * columns + part.begin * column_stride;
    product.Pack({.data = static_cast<const std::byte*>(b) + first * product.element_size(),
                  .depth = depth,
                  .depth_stride = transposed ? 1 : columns,
                  .columns = part.size(),
                  .column_stride = column_stride},
                 packed + index * product.PackedFloats(depth, columns) + product.PanelOffset(depth, part.begin));
  }
  size_t PackedBytes(const Product& product) const {
    return count * product.PackedFloats(depth, columns) * sizeof(float);
  }

  bool transposed;
  int64_t count;
  int64_t depth;
  int64_t columns;
};

class MatMulInstance final : public kit::Instance {
 public:
  MatMulInstance(kit::Host host, const MatMul& matmul, const Product& product, kit::Tensors tensors)
      : host_(host),
        matmul_(matmul),
        product_(product),
        b_(kit::DimsOf(tensors[matmul.b]), matmul.transpose_b),
        wide_(host, matmul.conversions, tensors, matmul.a, matmul.fusion) {
    const ExtentsView a = kit::DimsOf(tensors[matmul.a]);
    int64_t rows = CountOf(a.first(a.size() - 1));
    int64_t batch = 1;
    // With a single B, the whole batch of A is one tall matrix.
    if (b_.count != 1) {
      geometry_ = ops::MatMulGeometry::Of(a, kit::DimsOf(tensors[matmul.b]));
      rows = geometry_.m;
      batch = CountOf(geometry_.batch);
    }
    tiling_ = product.Tile(host, batch, rows, b_.depth, b_.columns);
  }

  size_t workspace_size() const override {
    return (wide_.floats() + tiling_.workspace_floats()) * sizeof(float) +
           (matmul_.b_is_packed ? 0 : b_.PackedBytes(product_));
  }

  Status Launch(const kit::LaunchArgs& args) override {
    auto* workspace = static_cast<float*>(args.workspace());
    const float* b = FloatsOf(args.tensors()[matmul_.b]);
    float* scratch = workspace + wide_.floats();
    if (!matmul_.b_is_packed) b = PackNow(b, scratch + tiling_.workspace_floats());
    Multiply(wide_.Widen(args.tensors(), workspace), b, scratch);
    wide_.Narrow(args.tensors());
    return Ok();
  }

 private:
  void Multiply(kit::Tensors tensors, const float* b, float* scratch) const {
    const float* a = FloatsOf(tensors[matmul_.a]);
    const EpilogueArguments epilogue = matmul_.fusion.Arguments(tensors, b_.columns);
    const auto arguments_of = [&](int64_t index) {
      MatrixArguments arguments{.a = a, .a_stride = b_.depth, .depth = b_.depth, .b = b, .columns = b_.columns};
      arguments.epilogue = epilogue.From(index * tiling_.rows, 0);
      for (size_t axis = geometry_.batch.size(); axis-- > 0; index /= geometry_.batch[axis]) {
        const int64_t position = index % geometry_.batch[axis];
        arguments.a += position * geometry_.a_strides[axis];
        arguments.b += position * geometry_.b_strides[axis] / std::max<int64_t>(b_.depth * b_.columns, 1) *
                       product_.PackedFloats(b_.depth, b_.columns);
      }
      return arguments;
    };
    product_.Run(host_, tiling_, arguments_of, scratch);
  }

  const float* PackNow(const float* b, float* packed) const {
    const int64_t parts = b_.count == 0 ? 0 : PiecesOf(tiling_.threads, b_.count);
    ForEachTask(host_, tiling_.threads, b_.count * parts, [&](int64_t task, uint32_t) {
      const Interval part = ShareOf(b_.columns, task % parts, parts, product_.width());
      b_.Pack(product_, b, task / parts, part, packed);
    });
    return packed;
  }

  kit::Host host_;
  const MatMul& matmul_;
  const Product& product_;
  Stack b_;
  WideCopies wide_;
  ops::MatMulGeometry geometry_{};
  Tiling tiling_;
};

class MatMulKernel final : public kit::Kernel {
 public:
  MatMulKernel(kit::Host host, MatMul matmul, const Product& product)
      : host_(host), matmul_(std::move(matmul)), product_(product) {}

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const Stack b(constant.dims(), matmul_.transpose_b);
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(b.PackedBytes(product_)));
    for (int64_t index = 0; index < b.count; ++index) {
      b.Pack(product_, constant.data(), index, {0, b.columns}, reinterpret_cast<float*>(packed));
    }
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override {
    return std::make_unique<MatMulInstance>(host_, matmul_, product_, tensors);
  }

 private:
  kit::Host host_;
  MatMul matmul_;
  Product product_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId node) {
  UF_ASSIGN_OR_RETURN(const MatMul matmul, Match(Scope(planner), node));
  kit::Claim claim;
  matmul.fusion.AddTo(claim);
  if (matmul.b_is_packed) claim.Bind(matmul.b, UFB_USE_PACKED);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const UseDef use_def(spec.graph);
  UF_ASSIGN_OR_RETURN(MatMul matmul, Match(Scope(spec, use_def), 0));
  const Type& b = spec.graph.type(matmul.b);
  const Dim columns = b.rank() == 1 ? 1 : b[matmul.transpose_b ? 0 : b.rank() - 1];
  // Only weights are large enough to need the code for a single row.
  const Type& a = spec.graph.type(matmul.a);
  const Product::Rows rows = matmul.b_is_packed && b.rank() == 2
                                 ? Product::RowsFor(ProductOf(std::span(*a.shape).first(a.rank() - 1)))
                                 : Product::Rows::kMany;
  matmul.conversions = WideCopies::CodeFor(codegen, b.dtype);
  const Activation activation = matmul.fusion.activation;
  const Scalar element = FloatScalarOf(b.dtype);
  const int vectors = columns.is_static() ? Product::VectorsFor(codegen.target(), columns.value()) : 2;
  const Product product = matmul.b_is_packed
                              ? Product::ForWeights(codegen, {Stack(*StaticExtents(*b.shape), matmul.transpose_b).depth,
                                                              columns.value(), activation, rows, element})
                              : Product(codegen, vectors, activation, rows, element);
  return std::make_unique<MatMulKernel>(codegen.host(), std::move(matmul), product);
}

}  // namespace

extern const Family kTunedMatMul = {.name = "matrix", .ops = "MatMul Gemm", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
