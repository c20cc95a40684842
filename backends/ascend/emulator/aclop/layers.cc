// Ascend IR operators: convolution, matrix products, pooling and normalisation.

#include <algorithm>
#include <cmath>

#include "backends/ascend/emulator/aclop/operation.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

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

Value SoftmaxV2(Operation& op) {
  const Value y = Softmax(op[0], op.Ints("axes", Dims{-1}));
  return op.Bool("half_to_float", false) ? Relabel(y, ACL_FLOAT) : y;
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

// Gaussian elimination with partial pivoting.
Value Determinant(Operation& op) {
  const Value x = op[0];
  const int64_t side = x.dim(-1);
  UF_EMU_REQUIRE(x.rank() >= 2 && x.dim(-2) == side, "x is {}, but must hold square matrices", x);
  const Dims batch = Part(x.dims(), 0, x.rank() - 2);
  const auto eliminate = [side](const Cells& matrix, Cell* out) {
    Cells cells = matrix;
    const auto at = [&](int64_t row, int64_t column) -> double& { return cells[row * side + column].real; };
    out->real = 1;
    for (int64_t k = 0; k < side && out->real != 0; ++k) {
      int64_t pivot = k;
      for (int64_t row = k; row < side; ++row) pivot = std::fabs(at(row, k)) > std::fabs(at(pivot, k)) ? row : pivot;
      for (int64_t column = k; column < side; ++column) std::swap(at(k, column), at(pivot, column));
      out->real *= pivot == k ? at(k, k) : -at(k, k);
      for (int64_t row = k + 1; row < side; ++row) {
        const double factor = at(row, k) / at(k, k);
        for (int64_t column = k; column < side; ++column) at(row, column) -= factor * at(k, column);
      }
    }
  };
  return Reshape(MapLines(Reshape(x, {CountOf(batch), side * side}), 1, x.type(), 1, eliminate), batch);
}

Value Col2im(Operation& op) {
  const Value x = op[0];
  const Dims image = op.Constant(1);
  const Window window{op.Ints("kernel_size"), op.Ints("stride"), op.Ints("dilation"), op.Ints("padding"),
                      op.Ints("padding")};
  UF_RETURN_IF_ERROR(RequireType("output_size", op[1], "i32"));
  UF_EMU_REQUIRE(image.size() == 2, "output_size is {}, but must be (h, w)", Show(image));
  const Dims dims = Join({x.dim(0), x.dim(1)}, image);
  UF_ASSIGN_OR_RETURN(const Dims blocks, window.OutputExtents(Broadcast(Whole(0), dims)));
  UF_RETURN_IF_ERROR(RequireLike("x", x, x.type(), {x.dim(0), x.dim(1), CountOf(window.kernel), CountOf(blocks)}));
  const auto accumulate = [image, taps = window.Taps(image, blocks)](const Cells& columns, Cell* out) {
    std::fill_n(out, CountOf(image), Cell{.real = 0});
    for (size_t i = 0; i < taps.size(); ++i) {
      if (taps[i] >= 0) out[taps[i]].real += columns[i].real;
    }
  };
  const Value channels = Reshape(x, {x.dim(0) * x.dim(1), x.dim(2) * x.dim(3)});
  return Reshape(MapLines(channels, 1, x.type(), CountOf(image), accumulate), dims);
}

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
    {"MatrixDeterminant", "f32 f64", Determinant},
    {"Col2im", kCubeFloats, Col2im},
};

}  // namespace

std::span<const IrOperator> LayerOperators() { return kOperators; }

}  // namespace upflow::emulator
