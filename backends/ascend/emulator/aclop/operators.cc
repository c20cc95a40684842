// The Ascend IR operators, with the inputs, attributes and defaults that CANN 8.1 declares.

#include <algorithm>
#include <cmath>

#include "backends/ascend/emulator/aclop/operation.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/indexing.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

// The emulator's windows are channels-first, like every caller that it knows.
Status RequireNchw(Operation& op, const char* default_format) {
  const std::string format = op.String("data_format", default_format);
  UF_EMU_REQUIRE(format == "NCHW" && op[0].rank() == 4, "data_format is {} and x {}; set NCHW and rank 4", format,
                 op[0]);
  return Ok();
}

Result<Dims> Spatial(const Dims& values, int64_t limit) {
  UF_EMU_REQUIRE(values.size() == 4 && values[0] == 1 && values[1] == 1 && std::ranges::max(values) <= limit,
                 "{} must be [1, 1, h, w], each at most {}", Show(values), limit);
  return Part(values, 2, 4);
}

Result<Window> ReadWindow(const Dims& strides, const Dims& dilations, const Dims& pads) {
  UF_EMU_REQUIRE(pads.size() == 4 && std::ranges::max(pads) <= 255, "pads {} must be four values up to 255",
                 Show(pads));
  Window window{.pads_before = {pads[0], pads[2]}, .pads_after = {pads[1], pads[3]}};
  UF_ASSIGN_OR_RETURN(window.strides, Spatial(strides, 63));
  UF_ASSIGN_OR_RETURN(window.dilations, Spatial(dilations, 255));
  return window;
}

Value Conv(Operation& op, bool transposed) {
  const size_t x = transposed ? 1 : 0;
  UF_EMU_REQUIRE(op.String("data_format", "NHWC") == "NCHW" && op[x + 1].status().ok() &&
                     op.formats[x] == ACL_FORMAT_NCHW && op.formats[x + 1] == ACL_FORMAT_NCHW,
                 "data_format and the formats of x and filter must all be NCHW");
  UF_EMU_REQUIRE(op.Int("offset_x", 0) == 0, "offset_x is for quantised inputs");
  UF_ASSIGN_OR_RETURN(Window window, ReadWindow(op.Ints("strides"), op.Ints("dilations", Dims(4, 1)), op.Ints("pads")));
  if (transposed) {
    window.transposed = true;
    window.output_padding = Part(op.Ints("output_padding", Dims(4, 0)), 2, 4);
    UF_EMU_REQUIRE(window.output_padding.size() == 2, "output_padding must be [0, 0, h, w]");
  }
  const int8_t math = op.precision.convolution_math;
  const auto operand = [math](const Value& value) {
    return value.type() == ACL_FLOAT ? CubeOperand(value, math) : value;
  };
  const Value y = Convolve(operand(op[x]), operand(op[x + 1]), op.Optional(x + 2), window, op.Int("groups", 1));
  UF_RETURN_IF_ERROR(y.status());
  UF_EMU_REQUIRE(!transposed || op.Constant(0) == y.dims(), "input_size must be the shape of the output, {}", y);
  return y;
}

Value Product(Operation& op, const char* first_flag, const char* second_flag, int64_t highest_rank) {
  UF_RETURN_IF_ERROR(RequireRank("x1", op[0], 2, highest_rank));
  UF_RETURN_IF_ERROR(RequireRank("x2", op[1], op[0].rank(), op[0].rank()));
  UF_EMU_REQUIRE(op.Int("offset_x", 0) == 0, "offset_x is for quantised inputs");
  const auto operand = [&](const Value& x, const char* flag) {
    const Value read = x.type() == ACL_FLOAT ? CubeOperand(x, op.precision.matmul_math) : x;
    return op.Bool(flag, false) ? Transpose(read) : read;
  };
  const Value product = MatMul(operand(op[0], first_flag), operand(op[1], second_flag));
  const Value bias = op.Optional(2);
  if (!bias || !product.status().ok()) return product;
  UF_EMU_REQUIRE(bias.dims() == Dims{product.dim(-1)}, "bias is {}, but the product is {}", bias, product);
  return IsFloat(product.type()) ? Affine(product, {}, bias) : product + bias;
}

Result<Window> PoolWindow(Operation& op) {
  UF_RETURN_IF_ERROR(RequireNchw(op, "NCHW"));
  UF_ASSIGN_OR_RETURN(Window window, ReadWindow(op.Ints("strides"), Dims(4, 1), op.Ints("pads", Dims(4, 0))));
  UF_ASSIGN_OR_RETURN(window.kernel, Spatial(op.Ints("ksize"), 255));
  window.ceil_mode = op.Bool("ceil_mode", false);
  const std::string mode = op.String("padding_mode", "CALCULATED");
  if (op.Bool("global_pooling", false)) return Window{Part(op[0].dims(), 2, 4), {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  UF_EMU_REQUIRE(CountOf(window.kernel) <= 255, "the window {} has more than 255 elements", Show(window.kernel));
  if (mode == "CALCULATED") return window;
  UF_EMU_REQUIRE((mode == "SAME" || mode == "VALID") && std::ranges::min(window.strides) > 0,
                 "padding_mode is {}, or a stride is not positive", mode);
  window.ceil_mode = false;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t missing = window.kernel[axis] - 1 - (op[0].dim(axis + 2) - 1) % window.strides[axis];
    const int64_t total = mode == "SAME" ? std::max<int64_t>(missing, 0) : 0;
    window.pads_before[axis] = total / 2;
    window.pads_after[axis] = total - total / 2;
  }
  return window;
}

Value MaxPoolV3(Operation& op) {
  UF_ASSIGN_OR_RETURN(const Window window, PoolWindow(op));
  return MaxPool(op[0], window);
}

Value AvgPoolV2(Operation& op) {
  UF_ASSIGN_OR_RETURN(const Window window, PoolWindow(op));
  return AveragePool(op[0], window, !op.Bool("exclusive", true), op.Int("divisor_override", 0));
}

Value BnInfer(Operation& op) {
  UF_RETURN_IF_ERROR(RequireRank("x", op[0], 4, 4));
  UF_RETURN_IF_ERROR(RequireType("scale", op[1], "f32"));
  UF_EMU_REQUIRE(op.formats[0] == ACL_FORMAT_NCHW, "x must be NCHW");
  return BatchNorm(op[0], op[1], op.Like(2, 1), op.Like(3, 1), op.Like(4, 1), op.Float("epsilon"));
}

Value LayerNorm(Operation& op, double default_epsilon, Value Normalized::* third_output) {
  UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(op.Int("begin_norm_axis", 0), op[0]));
  UF_ASSIGN_OR_RETURN(const int64_t parameter_axis, ResolveAxis(op.Int("begin_params_axis", 0), op[0]));
  const Dims shape = Part(op[0].dims(), parameter_axis, op[0].rank());
  UF_RETURN_IF_ERROR(RequireLike("gamma", op[1], op[0].type(), shape));
  UF_RETURN_IF_ERROR(RequireLike("beta", op[2], op[0].type(), shape));
  const Normalized result = Normalize(op[0], axis, op.Float("epsilon", default_epsilon));
  op.later_outputs = {result.mean, result.*third_output};
  return Affine(result.y, op[1], op[2]);
}

Value Lrn(Operation& op) {
  const int64_t radius = op.Int("depth_radius", 5);
  UF_EMU_REQUIRE(op[0].rank() == 4 && radius >= 0 && radius <= 48 &&
                     op.String("norm_region", "ACROSS_CHANNELS") == "ACROSS_CHANNELS",
                 "x must have rank 4, depth_radius be at most 48, and norm_region be ACROSS_CHANNELS");
  const Value divisors = MapLines(op[0], 1, op[0].type(), op[0].dim(1),
                                  [radius, bias = op.Float("bias", 1), alpha = op.Float("alpha", 1),
                                   beta = op.Float("beta", 0.5)](const Cells& line, Cell* out) {
                                    for (int64_t c = 0; c < std::ssize(line); ++c) {
                                      double sum = 0;
                                      for (int64_t i = std::max<int64_t>(c - radius, 0);
                                           i <= std::min(c + radius, std::ssize(line) - 1); ++i)
                                        sum += line[i].real * line[i].real;
                                      out[c].real = std::pow(bias + alpha * sum, beta);
                                    }
                                  });
  return op[0] / divisors;
}

template <Binary kOperation>
Value Arithmetic(Operation& op) {
  return Apply(kOperation, op[0], op.Like(1));
}

template <int kOutcomes>
Value Comparison(Operation& op) {
  return Compare(kOutcomes, op[0], op.Like(1));
}

template <Value (*kFunction)(const Value&)>
Value Unary(Operation& op) {
  return kFunction(op[0]);
}

template <Binary kOperation>
Value Reduction(Operation& op) {
  return Reduce(kOperation, op[0], op.Constant(1), op.Bool("keep_dims", false));
}

// The kernel divides narrow integers in f32 and rounds down.
Value Div(Operation& op) {
  if (IsFloat(op[0].type())) return op[0] / op.Like(1);
  if (!TypeSet("i8 u8 i32").Has(op[0].type())) return Apply(Binary::kTruncatedDivide, op[0], op.Like(1));
  return Cast(Map(Cast(op[0] / op.Like(1), ACL_FLOAT), ::floor), op[0].type());
}

template <Value (*kFunction)(const Value&)>
Value Natural(Operation& op) {
  UF_EMU_REQUIRE(op.Float("base", -1) == -1, "the emulator has only base e");
  return kFunction(Affine(Scale(op[0], op.Float("scale", 1)), {}, Real(op.Float("shift", 0))));
}

Value GeluV2(Operation& op) {
  const std::string approximate = op.String("approximate", "none");
  UF_EMU_REQUIRE(approximate == "none" || approximate == "tanh", "approximate is {}, not none or tanh", approximate);
  return Gelu(op[0], approximate == "tanh");
}

Value CastTo(Operation& op) {
  const auto type = static_cast<aclDataType>(op.Int("dst_type"));
  UF_EMU_REQUIRE(kAllTypes.Has(type), "dst_type {} is no type", static_cast<int>(type));
  return DeviceCast(op[0], type);
}

Value SoftmaxV2(Operation& op) {
  const Value y = Softmax(op[0], op.Ints("axes", Dims{-1}));
  return op.Bool("half_to_float", false) ? Relabel(y, ACL_FLOAT) : y;
}

Value ReduceMean(Operation& op) {
  const Dims axes = op.Constant(1);
  const bool keep_dims = op.Bool("keep_dims", false);
  return op.Bool("noop_with_empty_axes", true) && axes.empty() ? op[0] : Mean(op[0], axes, keep_dims);
}

Value ArgMaxV2(Operation& op) {
  const aclDataType type = op.Type("dtype", ACL_INT64);
  UF_EMU_REQUIRE(kIndices.Has(type), "dtype must be i32 or i64");
  return Cast(ArgExtreme(op[0], op.ConstantScalar(1), true, false), type);
}

Value HardMax(Operation& op) {
  UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(op.Int("axis", -1), op[0]));
  const Value positions = OnAxis(Iota(op[0].dim(axis)), axis, op[0].rank());
  return Cast(Compare(kEqual, ArgExtreme(op[0], axis, true, true), positions), op[0].type());
}

Value MvnV2(Operation& op) {
  UF_RETURN_IF_ERROR(RequireRank("x", op[0], 4, 4));
  const Dims axes = op.Ints("axes", Dims{0, 2, 3});
  const Value centred = op[0] - Mean(op[0], axes, true);
  return centred / Affine(Sqrt(Mean(centred * centred, axes, true)), {}, Real(op.Float("eps", 1e-9)));
}

Value GatherV2(Operation& op) {
  UF_EMU_REQUIRE(op.Int("batch_dims", 0) == 0 && !op.Bool("is_preprocessed", false),
                 "the emulator has no batch_dims or is_preprocessed");
  return GatherSlices(op[0], op.ConstantScalar(2), op[1], op.Bool("negative_index_support", false));
}

Value TransposeTo(Operation& op) {
  const Dims order = op.Constant(1);
  UF_EMU_REQUIRE(order.empty() || std::ranges::min(order) >= 0, "perm {} has a negative entry", Show(order));
  return Permute(op[0], order);
}

Value ConcatD(Operation& op) {
  const int64_t count = op.Int("N", 1);
  UF_EMU_REQUIRE(count >= 2 && count == std::ssize(op.inputs), "N is {}, but must be the number of inputs, at least 2",
                 count);
  std::vector<Value> parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(op[i]);
  return Concat(parts, op.Int("concat_dim"));
}

Value SplitV(Operation& op) {
  const Dims sizes = op.Constant(1);
  const int64_t axis = op.ConstantScalar(2);
  UF_EMU_REQUIRE(!sizes.empty() && std::ssize(sizes) == op.Int("num_split") && std::ranges::min(sizes) > 0,
                 "size_splits {} must be num_split positive values", Show(sizes));
  int64_t start = sizes[0];
  for (size_t i = 1; i < sizes.size(); start += sizes[i++])
    op.later_outputs.push_back(Slice(op[0], axis, start, start + sizes[i]));
  UF_EMU_REQUIRE(start == op[0].dim(axis), "size_splits {} do not add up to axis {} of {}", Show(sizes), axis, op[0]);
  return Slice(op[0], axis, 0, sizes[0]);
}

Value SliceBySize(Operation& op) {
  const Dims offsets = op.Constant(1);
  const Dims sizes = op.Constant(2);
  Value x = op[0];
  UF_EMU_REQUIRE(std::ssize(offsets) == x.rank() && sizes.size() == offsets.size(),
                 "offsets and size need one value per axis");
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    const int64_t end = sizes[axis] == -1 ? x.dim(axis) : offsets[axis] + sizes[axis];
    UF_EMU_REQUIRE(offsets[axis] >= 0 && offsets[axis] <= end && end <= x.dim(axis), "the slice leaves axis {} of {}",
                   axis, op[0]);
    x = Slice(x, axis, offsets[axis], end);
  }
  return x;
}

Value StridedSlice(Operation& op) {
  const Dims begins = op.Constant(1);
  const Dims ends = op.Constant(2);
  const Dims steps = op.Constant(3);
  const int64_t begin_mask = op.Int("begin_mask", 0);
  const int64_t end_mask = op.Int("end_mask", 0);
  UF_EMU_REQUIRE((op.Int("ellipsis_mask", 0) | op.Int("new_axis_mask", 0) | op.Int("shrink_axis_mask", 0)) == 0,
                 "the emulator has only begin_mask and end_mask");
  Value x = op[0];
  UF_EMU_REQUIRE(std::ssize(steps) == x.rank() && begins.size() == steps.size() && ends.size() == steps.size(),
                 "begin, end and strides need one value per axis");
  for (int64_t axis = 0; axis < std::ssize(steps); ++axis) {
    const int64_t far = (x.dim(axis) + 1) * (steps[axis] > 0 ? 1 : -1);
    x = Slice(x, axis, (begin_mask >> axis & 1) != 0 ? -far : begins[axis],
              (end_mask >> axis & 1) != 0 ? far : ends[axis], steps[axis]);
  }
  return x;
}

Value PadV3(Operation& op) {
  const Dims pads = op.Constant(1);
  const std::string name = op.String("mode", "constant");
  const bool in_pairs = op.Bool("paddings_contiguous", true);
  const Value fill = op.Optional(2) ? op.Like(2) : Whole(0);
  Value x = op[0];
  const int64_t rank = x.rank();
  UF_EMU_REQUIRE(std::ssize(pads) == 2 * rank, "paddings {} needs two values per axis of {}", Show(pads), x);
  UF_EMU_REQUIRE(name == "constant" || ((name == "reflect" || name == "edge") && x.type() != ACL_BF16),
                 "mode {} does not exist for {}", name, x);
  PadMode mode = PadMode::kConstant;
  if (name != "constant") mode = name == "edge" ? PadMode::kEdge : PadMode::kReflect;
  for (int64_t axis = 0; axis < rank; ++axis) {
    x = Pad(x, axis, pads[in_pairs ? 2 * axis : axis], pads[in_pairs ? 2 * axis + 1 : rank + axis], mode, fill);
  }
  return x;
}

Value Rearrange(Operation& op, bool to_space) {
  UF_RETURN_IF_ERROR(RequireNchw(op, "NHWC"));
  const int64_t block = op.Int("block_size");
  UF_EMU_REQUIRE(block >= 2, "block_size is {}, but must be at least 2", block);
  const Value x = op[0];
  const int64_t n = x.dim(0), c = x.dim(1), h = x.dim(2), w = x.dim(3);
  if (!to_space) {
    const Value blocks = Permute(Reshape(x, {n, c, h / block, block, w / block, block}), {0, 3, 5, 1, 2, 4});
    return Reshape(blocks, {n, c * block * block, h / block, w / block});
  }
  const std::string mode = op.String("mode", "DCR");
  UF_EMU_REQUIRE(mode == "DCR" || mode == "CRD", "mode is {}, not DCR or CRD", mode);
  const int64_t depth = c / (block * block);
  const Value blocks = mode == "DCR" ? Permute(Reshape(x, {n, block, block, depth, h, w}), {0, 3, 4, 1, 5, 2})
                                     : Permute(Reshape(x, {n, depth, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return Reshape(blocks, {n, depth, h * block, w * block});
}

constexpr TypeSet kNonBool = kAllTypes - "bool";

constexpr IrOperator kOperators[] = {
    {"Conv2D", kCubeFloats, [](Operation& op) { return Conv(op, /*transposed=*/false); }},
    {"Conv2DTranspose", kCubeFloats, [](Operation& op) { return Conv(op, /*transposed=*/true); }, 1},
    {"MatMulV2", kCubeFloats + "i8 i32", [](Operation& op) { return Product(op, "transpose_x1", "transpose_x2", 2); }},
    {"BatchMatMulV2", kCubeFloats + "i8 i32", [](Operation& op) { return Product(op, "adj_x1", "adj_x2", 6); }},
    {"MaxPoolV3", "f16 f32", MaxPoolV3},
    {"AvgPoolV2", "f16 f32 f64", AvgPoolV2},
    {"GlobalLpPool", "f16 f32", [](Operation& op) { return Norm(op[0], op.Float("p", 2), AxesFrom(2, op[0]), true); }},
    {"BNInfer", kCubeFloats, BnInfer},
    {"LayerNorm", kCubeFloats, [](Operation& op) { return LayerNorm(op, 1e-7, &Normalized::variance); }},
    {"LayerNormV3", kCubeFloats, [](Operation& op) { return LayerNorm(op, 1e-5, &Normalized::inverse_deviation); }},
    {"LRN", "f16 f32", Lrn},
    {"MVNV2", "f16 f32", MvnV2},
    {"SoftmaxV2", kFloats, SoftmaxV2},
    {"LogSoftmaxV2", kFloats, [](Operation& op) { return LogSoftmax(op[0], op.Ints("axes", Dims{-1})); }},
    {"HardMax", "f16 f32", HardMax},

    {"Add", kStandard, Arithmetic<Binary::kAdd>},
    {"Sub", kStandard + "u16", Arithmetic<Binary::kSubtract>},
    {"Mul", kStandard + "u16", [](Operation& op) { return op[0] * op[1]; }},
    {"RealDiv", kStandard + "u16", [](Operation& op) { return Cast(op[0] / op.Like(1), op[0].type()); }},
    {"Div", kNumbers + "u16", Div},
    {"Pow", kNumbers, Arithmetic<Binary::kPower>},
    {"Maximum", kFloats + "i8 i32 i64", Arithmetic<Binary::kMax>},
    {"Minimum", kFloats + "i8 i32 i64", Arithmetic<Binary::kMin>},
    {"LeftShift", kNonBool - kFloats, Arithmetic<Binary::kShiftLeft>},
    {"RightShift", kNonBool - kFloats, Arithmetic<Binary::kShiftRight>},
    {"Equal", kStandard, Comparison<kEqual>},
    {"Greater", kNonBool, Comparison<kGreater>},
    {"Less", kNonBool, Comparison<kLess>},
    {"SelectV2", kNonBool, [](Operation& op) { return Select(op[0], op[1], op.Like(2, 1)); }, 1},
    {"ClipByValue", kNonBool, [](Operation& op) { return Clamp(op[0], op.Like(1), op.Like(2)); }},
    {"Cast", kAllTypes, CastTo},

    {"Sqrt", kFloats, Unary<Sqrt>},
    {"Erf", kFloats, Unary<Erf>},
    {"Exp", kFloats, Natural<Exp>},
    {"Log", kFloats, Natural<Log>},
    {"Neg", kFloats + "i8 i32 i64", Unary<Negate>},
    {"Tanh", kFloats, Unary<Tanh>},
    {"Sigmoid", kFloats, Unary<Sigmoid>},
    {"Relu", kNumbers + "u16", Unary<Relu>},
    {"Relu6", kNonBool, [](Operation& op) { return Clamp(op[0], Beside(op[0], Whole(0)), Beside(op[0], Whole(6))); }},
    {"LeakyRelu", kFloats, [](Operation& op) { return LeakyRelu(op[0], op.Float("negative_slope", 0)); }},
    {"PRelu", kCubeFloats, [](Operation& op) { return PRelu(op[0], op[1]); }},
    {"HardSigmoid", kCubeFloats,
     [](Operation& op) { return HardSigmoid(op[0], op.Float("alpha", 1.0 / 6), op.Float("beta", 0.5)); }},
    {"HardSwish", kCubeFloats, Unary<HardSwish>},
    {"Gelu", kCubeFloats, [](Operation& op) { return Gelu(op[0], /*approximate=*/true); }},
    {"GeluV2", kCubeFloats, GeluV2},
    {"Softsign", kFloats, [](Operation& op) { return Map(op[0], [](double v) { return v / (1 + std::fabs(v)); }); }},
    {"Shrink", "f16 f32", [](Operation& op) { return Shrink(op[0], op.Float("lambd", 0.5), op.Float("bias", 0)); }},

    {"ReduceMean", kNonBool, ReduceMean},
    {"ReduceSum", kNonBool, Reduction<Binary::kAdd>},
    {"ReduceMax", kNonBool, Reduction<Binary::kMax>},
    {"ArgMaxV2", kNonBool, ArgMaxV2},

    {"Identity", kAllTypes, [](Operation& op) { return op[0]; }},
    {"Transpose", kAllTypes, TransposeTo},
    {"GatherV2", kAllTypes, GatherV2},
    {"GatherElements", kAllTypes,
     [](Operation& op) { return GatherElements(op[0], op.Int("dim", 0), op[1], /*allow_negative=*/false); }},
    {"ConcatD", kNonBool - "f64", ConcatD},
    {"SplitV", kAllTypes, SplitV},
    {"Slice", kNonBool, SliceBySize},
    {"StridedSlice", kAllTypes, StridedSlice},
    {"PadV3", kAllTypes, PadV3},
    {"BroadcastTo", kAllTypes, [](Operation& op) { return Broadcast(op[0], op.Constant(1)); }},
    {"Tile", kAllTypes, [](Operation& op) { return Tile(op[0], op.Constant(1)); }},
    {"Fill", kAllTypes, [](Operation& op) { return Broadcast(Reshape(op[1], {}), op.Constant(0)); }, 1},
    {"DepthToSpace", kNonBool, [](Operation& op) { return Rearrange(op, /*to_space=*/true); }},
    {"SpaceToDepth", kNonBool, [](Operation& op) { return Rearrange(op, /*to_space=*/false); }},
};

}  // namespace

const IrOperator* FindIrOperator(std::string_view name) {
  const IrOperator* found = std::ranges::find(kOperators, name, &IrOperator::name);
  return found == std::end(kOperators) ? nullptr : found;
}

}  // namespace upflow::emulator
