// Products and convolutions of bytes, on the matrix unit's integer product. That takes signed bytes and no zero points,
// so with a = a' + p and b = b' + q the sums are a' b' + p ColumnSums(b') + q (RowSums(a') + K p).
// CANN has no prebuilt convolution with exact sums, so one is a product of its windows, with a batch for each group.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <set>
#include <vector>

#include "backends/ascend/operators/quantized_products.h"
#include "backends/ascend/primitives/network.h"
#include "backends/ascend/primitives/quantization.h"
#include "backends/ascend/runtime/context.h"
#include "graph/ops/formula.h"
#include "graph/ops/image/window.h"
#include "graph/ops/quantized/product.h"
#include "graph/tensor/layout.h"

namespace upflow::ascend {
namespace {

constexpr size_t kAbsent = SIZE_MAX;

// What the six operators differ in.
struct Form {
  bool is_convolution;
  bool must_be_exact = true;  // Else the model spelled a float product between conversions.
  size_t a = 0, a_zero = 2, b = 1, b_zero = 3;
  size_t a_scale = kAbsent, b_scale = kAbsent, y_scale = kAbsent, y_zero = kAbsent, bias = kAbsent;

  bool gives_sums() const { return a_scale == kAbsent; }
};

std::optional<Form> FormOf(const Node& node) {
  using enum ops::QuantizedProduct::Input;
  if (node.Is("MatMulInteger") || node.Is("ConvInteger")) return Form{.is_convolution = node.Is("ConvInteger")};
  Form form{node.Is("QLinearConv") || node.Is(ops::QuantizedConv::kName, kUpflowDomain),
            true,
            kA,
            kAZero,
            kB,
            kBZero,
            kAScale,
            kBScale,
            kResultScale,
            kResultZero,
            kBias};
  if (node.Is("QLinearMatMul") || node.Is("QLinearConv")) return form;
  if (form.is_convolution) {
    form.must_be_exact = ops::As<ops::QuantizedConv>(node).exact_sums;
  } else if (node.Is(ops::QuantizedMatMul::kName, kUpflowDomain)) {
    form.must_be_exact = ops::As<ops::QuantizedMatMul>(node).exact_sums;
  } else {
    return std::nullopt;
  }
  return form;
}

ops::Conv ConvOf(const Node& node) {
  ops::AttributeReader read(node);
  return *ops::Conv::Parse(read);
}

int64_t GroupsOf(const Node& node, const Form& form) { return form.is_convolution ? ConvOf(node).group : 1; }

// Packed weights are signed bytes of [groups, K, N], and then an int32 term for each column. That is the column's sum;
// or, if p is known at load, all that the call must add: p times the sum, and a constant int32 bias.
struct Packing {
  // The tensors are those of the node, where they are constants.
  Packing(const Node& node, const Chip& chip, ExtentsView weights, DType a_type, const Tensor* a_zero,
          const Tensor* bias) {
    const Form form = *FormOf(node);
    groups = GroupsOf(node, form);
    depth = form.is_convolution ? CountOf(weights.subspan(1)) : weights[0];
    columns = form.is_convolution ? weights[0] / groups : weights[1];
    is_blocked = chip.series == Series::k310P && groups == 1;
    if (node.input(form.a_zero) != kNoValue && (a_zero == nullptr || a_zero->count() != 1)) return;
    offset = SignShift(a_type) - (a_zero != nullptr ? a_zero->IntAt(0) : 0);
    if (bias != nullptr && bias->dtype() == DType::kInt32 && bias->dims() == Extents{groups * columns})
      folded_bias = bias;
  }

  size_t WeightBytes() const {
    return PaddedSize(is_blocked ? *StoredSize(Layout::kFractalNz, DType::kInt8, Extents{columns, depth})
                                 : groups * depth * columns);
  }

  int64_t groups;
  int64_t depth;
  int64_t columns;  // Of a group.
  bool is_blocked;  // The weights are [N, K] in FRACTAL_NZ, which the 310P would otherwise make in each run.
  std::optional<int64_t> offset;
  const Tensor* folded_bias = nullptr;
};

// One node while it is lowered. Its sums have columns last; those of a convolution are [groups, windows, N].
class Lowering {
 public:
  Lowering(const Op& op, bool is_packed)
      : op_(op), builder_(op.builder()), form_(*FormOf(op.node())), groups_(GroupsOf(op.node(), form_)) {
    if (!is_packed) return;
    packing_.emplace(op.node(), builder_.chip(), op[form_.b].dims, op[form_.a].dtype, op.known(form_.a_zero),
                     op.known(form_.bias));
  }

  Array Run() const {
    const Sums sums = Multiply();
    if (!form_.gives_sums()) return Scaled(sums);
    if (IsFloat(sums.values.dtype)) {
      builder_.Fail(Unsupported("the {} cannot keep all bits of these sums", builder_.chip().name));
    }
    return InOrder(sums.values);
  }

 private:
  // A parameter that may have an element for each column, or each row, shaped to broadcast against the sums.
  Array PerColumn(const Array& x) const {
    if (!x || x.count() == 1) return x ? Reshape(x, {}) : x;
    return form_.is_convolution ? Reshape(x, {groups_, 1, x.count() / groups_}) : x;
  }
  static Array PerRow(const Array& x) {
    if (!x || x.count() == 1) return x ? Reshape(x, {}) : x;
    return x.rank() == 1 ? AlongAxis(x, 0, 2) : x;
  }

  // p or q. Absent if it is known to be zero.
  Array Offset(size_t operand, size_t zero_point) const {
    const int64_t shift = SignShift(op_[operand].dtype);
    const Tensor* known = op_.known(zero_point);
    if (op_[zero_point] && known == nullptr) {
      return builder_.Constant(DType::kInt32, shift) - Cast(op_[zero_point], DType::kInt32);
    }
    std::vector<int64_t> offsets = known != nullptr ? known->ToInts() : std::vector<int64_t>{0};
    for (int64_t& offset : offsets) offset = shift - offset;
    if (std::ranges::count(offsets, 0) == std::ssize(offsets)) return {};
    return builder_.Constant(Tensor::FromInts(DType::kInt32, known != nullptr ? known->dims() : Extents{}, offsets));
  }

  // Padding stands for the real number zero.
  Array Padded(const Array& x, const Extents& before, const Extents& after) const {
    const Tensor* known = op_.known(form_.a_zero);
    if (!op_[form_.a_zero] || known != nullptr) {
      return Pad(x, before, after, (known != nullptr ? known->IntAt(0) : 0) - SignShift(op_[form_.a].dtype));
    }
    Array padded = Pad(x, before, after, 0);
    if (padded.dims == x.dims) return padded;
    Extents plane = x.dims;
    plane[0] = plane[1] = 1;
    const Array is_inside = Bitcast(Pad(Full(builder_, DType::kInt8, plane, 1), before, after, 0), DType::kBool);
    return Where(is_inside, padded, Reshape(ToSignedBytes(op_[form_.a_zero]), {}));
  }

  // [groups, images * places, channels of a group * taps]
  Array Windows(const Array& x) const {
    const auto axes = ConvOf(op_.node()).For(op_[form_.b].dims)->window.Resolve(x.dims);
    Extents before = {0, 0};
    Extents after = {0, 0};
    for (const ops::WindowAxis& axis : axes) {
      before.push_back(axis.pad_begin);
      after.push_back(axis.pad_end);
    }
    Array view = Contiguous(Padded(x, before, after));
    const Extents strides = RowMajorStrides(view.dims);
    const int64_t channels = x.dims[1] / groups_;
    view.dims = {groups_, x.dims[0], channels};
    view.strides = {channels * strides[1], strides[0], strides[1]};
    for (size_t i = 0; i < axes.size(); ++i) {
      view.dims.insert(view.dims.begin() + 2 + i, axes[i].output);
      view.strides.insert(view.strides.begin() + 2 + i, strides[2 + i] * axes[i].stride);
      view.dims.push_back(axes[i].kernel);
      view.strides.push_back(strides[2 + i] * axes[i].dilation);
    }
    const ExtentsView dims = view.dims;
    return Contiguous(
        Reshape(view, {groups_, CountOf(dims.subspan(1, 1 + axes.size())), CountOf(dims.subspan(2 + axes.size()))}));
  }

  Array Right(int64_t depth) const {
    const Array b = op_[form_.b];
    if (!packing_) {
      const Array bytes = ToSignedBytes(b);
      if (!form_.is_convolution) return AsRightMatrix(bytes);
      return SwapAxes(Reshape(bytes, {groups_, b.dims[0] / groups_, depth}), 1, 2);
    }
    Extents dims = packing_->is_blocked ? Extents{packing_->columns, depth} : Extents{depth, packing_->columns};
    if (groups_ > 1) dims.insert(dims.begin(), groups_);
    Array weights = builder_.Part(op_.node().input(form_.b), 0, DType::kInt8, dims);
    return packing_->is_blocked ? builder_.InFormat(weights, ACL_FORMAT_FRACTAL_NZ) : weights;
  }

  // What the sums need for each column, and perhaps each row. Absent if nothing.
  Array ColumnTerms(const Array& right, const Array& p) const {
    if (!packing_) return p ? p * Reduce(Reduction::kSum, Cast(right, DType::kInt32), {right.rank() - 2}) : p;
    const Extents dims = groups_ > 1 ? Extents{groups_, 1, packing_->columns} : Extents{packing_->columns};
    Array terms = builder_.Part(op_.node().input(form_.b), packing_->WeightBytes(), DType::kInt32, dims);
    if (packing_->offset) return terms;
    return p ? p * terms : p;
  }

  Sums Multiply() const {
    const Array bytes = ToSignedBytes(op_[form_.a]);
    const Array left = form_.is_convolution ? Windows(bytes) : AsLeftMatrix(bytes);
    const int64_t depth = left.dims.back();
    const Array right = Right(depth);
    const Array p = PerRow(Offset(form_.a, form_.a_zero));
    const Array q = PerColumn(Offset(form_.b, form_.b_zero));
    const Array terms = ColumnTerms(right, p);
    const Tensor* folded_bias = packing_ ? packing_->folded_bias : nullptr;
    double bound = 255.0 * 128 * static_cast<double>(depth);
    if (folded_bias != nullptr) {
      const auto [least, most] = std::ranges::minmax(folded_bias->ToInts());
      bound += static_cast<double>(std::max(-least, most));
    }

    Sums sums;
    const bool call_adds = terms && (!p || p.count() == 1) && (packing_ || right.rank() == 2);
    if (right.rank() == 2) {
      Extents dims = left.dims;
      dims.pop_back();
      sums = IntegerMatMul(Reshape(left, {CountOf(dims), depth}), right, call_adds ? Flatten(terms) : Array{}, bound);
      dims.push_back(sums.values.dims[1]);
      sums.values = Reshape(sums.values, dims);
    } else {
      sums = IntegerMatMul(left, right, call_adds ? terms : Array{}, bound);
    }
    if (terms && !call_adds) sums = sums.Plus(terms);
    if (q) {
      const Array rows = Reduce(Reduction::kSum, Cast(left, DType::kInt32), {left.rank() - 1});
      sums = sums.Plus(q * (p ? rows + p * Like(p, depth) : rows));
    }
    const Array bias = op_[form_.bias];
    return bias && bias.dtype == DType::kInt32 && folded_bias == nullptr ? sums.Plus(PerColumn(bias)) : sums;
  }

  // A float32 input times `factor`, in steps of the result. The host works out what it can.
  Array InSteps(size_t input, const Array& unknown_factor, float factor) const {
    const Tensor* known = op_.known(input);
    const Tensor* step = op_.known(form_.y_scale);
    if (known == nullptr || unknown_factor || (op_[form_.y_scale] && step == nullptr)) {
      Array x = PerColumn(Cast(op_[input], DType::kFloat32)) * factor;
      if (unknown_factor) x = unknown_factor * x;
      return op_[form_.y_scale] ? x / Reshape(Cast(op_[form_.y_scale], DType::kFloat32), {}) : x;
    }
    const auto divisor = static_cast<float>(step != nullptr ? step->DoubleAt(0) : 1);
    std::vector<double> values(known->count());
    for (size_t i = 0; i < values.size(); ++i) values[i] = factor * static_cast<float>(known->DoubleAt(i)) / divisor;
    return PerColumn(builder_.Constant(Tensor::FromDoubles(DType::kFloat32, known->dims(), values)));
  }

  Array Scaled(const Sums& sums) const {
    auto factor = static_cast<float>(sums.unit);
    Array a_scale;
    if (const Tensor* known = op_.known(form_.a_scale); known != nullptr && known->count() == 1) {
      factor *= static_cast<float>(known->DoubleAt(0));
    } else {
      a_scale = Cast(op_[form_.a_scale], DType::kFloat32);
      a_scale = op_.node().Is("QLinearMatMul") ? PerRow(a_scale) : PerColumn(a_scale);
    }
    Array y = Cast(sums.values, DType::kFloat32) * InSteps(form_.b_scale, a_scale, factor);
    if (op_[form_.bias] && op_[form_.bias].dtype != DType::kInt32) y = y + InSteps(form_.bias, {}, 1);
    if (!op_[form_.y_scale]) return InOrder(y);
    const Tensor* zero = op_.known(form_.y_zero);
    return InOrder(Quantize(y, {}, zero != nullptr && zero->IntAt(0) == 0 ? Array{} : op_[form_.y_zero], op_.dtype()));
  }

  // With the elements in the order of the result.
  Array InOrder(const Array& y) const {
    if (!form_.is_convolution) return y;
    const int64_t images = op_.dims()[0];
    return Permute(Reshape(y, {groups_, images, y.dims[1] / images, y.dims[2]}), {1, 0, 3, 2});
  }

  const Op& op_;
  Builder& builder_;
  const Form form_;
  const int64_t groups_;
  std::optional<Packing> packing_;
};

bool HasByteOperands(DType a, DType b) { return Contains(kI8 | kU8, a) && Contains(kI8 | kU8, b); }

}  // namespace

std::optional<kit::Claim> MatchByteWeights(const kit::Partition& partition, NodeId first) {
  const Graph& graph = partition.graph();
  const Node& node = graph.nodes[first];
  const std::optional<Form> form = FormOf(node);
  const Tensor* weights = form ? graph.constant(node.input(form->b)) : nullptr;
  if (weights == nullptr || weights->count() == 0 || std::ranges::count(node.inputs, node.input(form->b)) > 1)
    return {};
  const Type& a = graph.type(node.input(form->a));
  if (!HasByteOperands(a.dtype, weights->dtype()) || a.rank() < 2) return {};
  // Small groups leave the matrix unit idle, and do better as floats where the model allows that.
  if (form->is_convolution ? !form->must_be_exact && GroupsOf(node, *form) > 1 : weights->rank() != 2) return {};
  kit::Claim claim{.nodes = {first}};
  claim.Bind(node.input(form->b), UFB_USE_PACKED);
  const std::set parameters(node.inputs.begin() + 1, node.inputs.end());
  for (const ValueId value : parameters) {
    const Tensor* parameter = graph.constant(value);
    if (parameter != nullptr && parameter != weights && parameter->rank() <= 1) claim.Bind(value, UFB_USE_BAKED);
  }
  return claim;
}

Array PackedByteProduct(std::span<const Op> ops) { return Lowering(ops[0], /*is_packed=*/true).Run(); }

Status PackByteWeights(const Graph& kernel, const Chip& chip, ValueId /*value*/, const Tensor& constant,
                       const kit::Reserve& reserve) {
  const Node& node = kernel.nodes[0];
  const Form form = *FormOf(node);
  const Packing packing(node, chip, constant.dims(), kernel.type(node.input(form.a)).dtype,
                        kernel.constant(node.input(form.a_zero)), kernel.constant(node.input(form.bias)));
  const int64_t depth = packing.depth;
  const int64_t columns = packing.columns;
  const size_t size = packing.WeightBytes() + packing.groups * columns * sizeof(int32_t);
  UF_ASSIGN_OR_RETURN(std::byte* const packed, reserve(size));
  std::memset(packed, 0, size);
  std::vector<int8_t> unblocked(packing.is_blocked ? columns * depth : 0);
  const auto flip = static_cast<uint8_t>(SignShift(constant.dtype()));
  const int64_t source_step = form.is_convolution ? 1 : columns;
  const int64_t target_step = packing.is_blocked ? 1 : columns;
  for (int64_t n = 0; n < packing.groups * columns; ++n) {
    const uint8_t* source = constant.data<uint8_t>() + (form.is_convolution ? n * depth : n);
    int8_t* target = packing.is_blocked
                         ? &unblocked[n * depth]
                         : reinterpret_cast<int8_t*>(packed) + n / columns * depth * columns + n % columns;
    int64_t term = 0;
    for (int64_t k = 0; k < depth; ++k)
      term += target[k * target_step] = static_cast<int8_t>(source[k * source_step] ^ flip);
    term = term * packing.offset.value_or(1) + (packing.folded_bias != nullptr ? packing.folded_bias->IntAt(n) : 0);
    StoreInt(DType::kInt32, packed + packing.WeightBytes(), n, term);
  }
  if (packing.is_blocked) ToLayout(Layout::kFractalNz, DType::kInt8, Extents{columns, depth}, unblocked.data(), packed);
  return Ok();
}

Result<Array> ByteProduct(const Op& op) {
  const Form form = *FormOf(op.node());
  if (!form.must_be_exact) return Unsupported("without constant weights, it is faster on the real numbers");
  if (!HasByteOperands(op[form.a].dtype, op[form.b].dtype)) return Unsupported("the matrix unit takes only bytes");
  if (op.node().domain == kUpflowDomain && std::min(op[form.a].rank(), op[form.b].rank()) < 2) {
    return Unsupported("the scales line up only with a product of matrices");
  }
  return Lowering(op, /*is_packed=*/false).Run();
}

}  // namespace upflow::ascend
