#include "backends/ascend/primitives/arithmetic.h"

#include <limits>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/program/builder.h"

namespace upflow::ascend {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kTruncate = 1;  // A mode of aclnnDivMod.

bool Compiles(const Array& x) { return x.builder->compiles(); }

// For operations that give the same bits whether or not the operands are signed.
Array Wrapping(const Pointwise& function, const Array& a, const Array& b, std::vector<AclnnArgument> arguments = {}) {
  return Bitcast(Apply(function, {AsSigned(a), AsSigned(b)}, std::move(arguments)), a.dtype);
}

// Mirrors a type's range, so that its least value becomes its greatest.
Array Reversed(const Array& x) { return IsFloat(x.dtype) ? -x : Like(x, -1) - x; }

Array IdentityOf(Reduction reduction, const Array& x, const Extents& dims) {
  Number value = reduction == Reduction::kProduct ? 1 : 0;
  if (reduction == Reduction::kMean) value = std::numeric_limits<double>::quiet_NaN();
  if (reduction == Reduction::kMax) value = Lowest(x.dtype);
  if (reduction == Reduction::kMin) value = Highest(x.dtype);
  return Full(*x.builder, x.dtype, dims, value);
}

Array Product(Array x, const Extents& axes) {
  for (const int64_t axis : axes) {
    Extents dims = x.dims;
    dims[axis] = 1;
    Array y = x.builder->Temporary(x.dtype, dims);
    x.builder->Call(UF_ACLNN(ProdDim), {x, axis, true, int64_t{AclTypeOf(x.dtype)}, Out{y}});
    x = std::move(y);
  }
  return x;
}

Array ReduceCommonNumbers(Reduction reduction, const Array& x, const Extents& axes, const Extents& dims) {
  if (reduction == Reduction::kProduct) return Cast(Product(Widened(x), axes), x.dtype);
  if (reduction == Reduction::kMin && Compiles(x)) return Reversed(Reduce(Reduction::kMax, Reversed(x), axes));
  Builder& builder = *x.builder;
  Array y = builder.Temporary(x.dtype, dims);
  const bool is_sum = reduction == Reduction::kSum;
  const bool is_max = reduction == Reduction::kMax;
  if (Compiles(x)) {
    const char* type = is_max ? "ReduceMax" : is_sum ? "ReduceSum" : "ReduceMean";
    const Tensor list = Tensor::FromInts(DType::kInt64, {std::ssize(axes)}, axes);
    builder.Call({type, {Dense(x), list}, {y}, {{"keep_dims", true}}});
  } else if (is_sum || reduction == Reduction::kMean) {
    builder.Call(is_sum ? UF_ACLNN(ReduceSum) : UF_ACLNN(Mean), {x, axes, true, int64_t{AclTypeOf(x.dtype)}, Out{y}});
  } else {
    builder.Call(is_max ? UF_ACLNN(Amax) : UF_ACLNN(Amin), {x, axes, true, Out{y}});
  }
  return y;
}

}  // namespace

Array Apply(const Pointwise& function, std::vector<Array> operands, std::vector<AclnnArgument> arguments,
            std::vector<CompiledAttribute> attributes) {
  Builder& builder = *operands[0].builder;
  const DType dtype = operands[0].dtype;
  const bool compile = function.prebuilt.name == nullptr ||
                       (builder.compiles() && Carrier(dtype, function.compiled_types) != DType::kUndefined);
  Extents dims;
  for (Array& operand : operands) {
    dims = BroadcastDims(dims, operand.dims);
    operand = compile ? Dense(CastInto(function.compiled_types, operand, function.compiled))
                      : CastInto(function.prebuilt_types, operand, function.prebuilt.name);
  }
  // Some calls refuse rank 0, and PyTorch's promotion rules treat it apart.
  for (Array& operand : operands) operand = WithRank(operand, 1);
  const Array y = WithRank(builder.Temporary(function.gives_bool ? DType::kBool : operands[0].dtype, dims), 1);
  if (compile) {
    builder.Call({function.compiled, {operands.begin(), operands.end()}, {y}, std::move(attributes)});
  } else {
    arguments.insert(arguments.begin(), operands.begin(), operands.end());
    arguments.emplace_back(Out{y});
    builder.Call(function.prebuilt, std::move(arguments));
  }
  return Reshape(function.gives_bool ? y : Cast(y, dtype), dims);
}

Array Like(const Array& x, Number value) { return x.builder->Constant(x.dtype, value); }

Number Lowest(DType dtype) {
  if (IsFloat(dtype)) return -kInfinity;
  return IsSignedInteger(dtype) ? INT64_MIN >> (64 - BitsOf(dtype)) : 0;
}

Number Highest(DType dtype) {
  if (IsFloat(dtype)) return kInfinity;
  if (dtype == DType::kBool) return 1;
  return static_cast<int64_t>(UINT64_MAX >> (64 - BitsOf(dtype) + (IsSignedInteger(dtype) ? 1 : 0)));
}

Array operator+(const Array& a, const Array& b) {
  return Wrapping({UF_ACLNN(Add), kCommonNumbers, "Add", kCommonNumbers}, a, b, {Number{1}});
}

Array operator-(const Array& a, const Array& b) {
  return Wrapping({UF_ACLNN(Sub), kCommonNumbers, "Sub", kCommonNumbers}, a, b, {Number{1}});
}

Array operator*(const Array& a, const Array& b) {
  return Wrapping({UF_ACLNN(Mul), kCommonNumbers, "Mul", kCommonNumbers}, a, b);
}

Array operator/(const Array& a, const Array& b) {
  if (IsFloat(a.dtype)) return Apply({UF_ACLNN(Div), kFloats, "RealDiv", kFloats}, {a, b});
  // The compiled Div rounds down, and passes through float.
  return Apply({UF_ACLNN(DivMod), kCommonIntegers}, {a, b}, {kTruncate});
}

Array operator-(const Array& x) {
  constexpr TypeSet kTypes = kFloats | kI8 | kI32 | kI64;
  return Apply({UF_ACLNN(Neg), kTypes, "Neg", kTypes}, {x});
}

Array operator+(const Array& x, double term) {
  if (term == 0) return x;
  return Compiles(x) ? x + Like(x, term) : Apply({UF_ACLNN(Adds), kFloats}, {x}, {Number{term}, Number{1}});
}

Array operator*(const Array& x, double factor) {
  if (factor == 1) return x;
  return Compiles(x) ? x * Like(x, factor) : Apply({UF_ACLNN(Muls), kFloats}, {x}, {Number{factor}});
}

Array Remainder(const Array& a, const Array& b) {
  return Apply({UF_ACLNN(RemainderTensorTensor), kFloats | kI32 | kI64}, {a, b});
}

Array Pow(const Array& base, const Array& exponent) {
  return Apply({UF_ACLNN(PowTensorTensor), kCommonNumbers, "Pow", kFloats}, {base, exponent});
}

Array Maximum(const Array& a, const Array& b) {
  if (a.dtype == DType::kUint64) return Where(Less(a, b), b, a);
  return Apply({UF_ACLNN(Maximum), kCommonNumbers, "Maximum", kFloats | kI8 | kI32 | kI64}, {a, b});
}

Array Minimum(const Array& a, const Array& b) {
  if (a.dtype == DType::kUint64) return Where(Less(b, a), b, a);
  return Apply({UF_ACLNN(Minimum), kCommonNumbers, "Minimum", kFloats | kI8 | kI32 | kI64}, {a, b});
}

Array Clamp(const Array& x, Number low, Number high) {
  if (!Compiles(x)) return Apply({UF_ACLNN(Clamp), kCommonNumbers}, {x}, {low, high});
  return Apply({.compiled = "ClipByValue", .compiled_types = kFloats | kI32 | kI64}, {x, Like(x, low), Like(x, high)});
}

Array Abs(const Array& x) { return IsUnsignedInteger(x.dtype) ? x : Apply({UF_ACLNN(Abs), kCommonNumbers}, {x}); }
Array Sqrt(const Array& x) { return Apply({UF_ACLNN(Sqrt), kFloats, "Sqrt", kFloats}, {x}); }
Array Exp(const Array& x) { return Apply({UF_ACLNN(Exp), kFloats, "Exp", kFloats}, {x}); }
Array Log(const Array& x) { return Apply({UF_ACLNN(Log), kFloats, "Log", kFloats}, {x}); }
Array Erf(const Array& x) { return Apply({UF_ACLNN(Erf), kFloats & ~kBf16, "Erf", kFloats}, {x}); }
Array Tanh(const Array& x) { return Apply({UF_ACLNN(Tanh), kCubeFloats, "Tanh", kFloats}, {x}); }
Array Sigmoid(const Array& x) { return Apply({UF_ACLNN(Sigmoid), kCubeFloats, "Sigmoid", kFloats}, {x}); }
Array Round(const Array& x) { return Apply({UF_ACLNN(Round), kFloats}, {x}); }

Array Equal(const Array& a, const Array& b) {
  constexpr TypeSet kTypes = kCommonNumbers | kBool;
  return Apply({UF_ACLNN(EqTensor), kTypes, "Equal", kTypes, true}, {AsSigned(a), AsSigned(b)});
}

Array NotEqual(const Array& a, const Array& b) {
  if (Compiles(a)) return Not(Equal(a, b));
  return Apply({.prebuilt = UF_ACLNN(NeTensor), .prebuilt_types = kCommonNumbers | kBool, .gives_bool = true},
               {AsSigned(a), AsSigned(b)});
}

Array Less(const Array& a, const Array& b) {
  return Apply({UF_ACLNN(LtTensor), kAllNumbers, "Less", kAllNumbers, true}, {a, b});
}

Array LessOrEqual(const Array& a, const Array& b) {
  if (Compiles(a)) return Or(Less(a, b), Equal(a, b));
  return Apply({.prebuilt = UF_ACLNN(LeTensor), .prebuilt_types = kCommonNumbers | kU64, .gives_bool = true}, {a, b});
}

Array And(const Array& a, const Array& b) {
  return Compiles(a) ? Where(a, b, a) : Apply({UF_ACLNN(LogicalAnd), kBool}, {a, b});
}

Array Or(const Array& a, const Array& b) {
  return Compiles(a) ? Where(a, a, b) : Apply({UF_ACLNN(LogicalOr), kBool}, {a, b});
}

Array Not(const Array& x) { return Compiles(x) ? Equal(x, Like(x, 0)) : Apply({UF_ACLNN(LogicalNot), kBool}, {x}); }

Array Where(const Array& condition, const Array& a, const Array& b) {
  Builder& builder = *a.builder;
  const auto bits = [](const Array& x) { return x.dtype == DType::kBool ? Bitcast(x, DType::kInt8) : AsSigned(x); };
  const Array y = builder.Temporary(bits(a).dtype, BroadcastDims(condition.dims, BroadcastDims(a.dims, b.dims)));
  if (builder.compiles()) {
    builder.Call({"SelectV2", {Dense(condition), Dense(bits(a)), Dense(bits(b))}, {y}});
  } else {
    builder.Call(UF_ACLNN(SWhere), {condition, bits(a), bits(b), Out{y}});
  }
  return Bitcast(y, a.dtype);
}

Array Reduce(Reduction reduction, const Array& x, const Extents& axes) {
  Extents dims = x.dims;
  for (const int64_t axis : axes) dims[axis] = 1;
  if (dims == x.dims) return x;
  if (x.count() == 0) return IdentityOf(reduction, x, dims);
  if (reduction == Reduction::kMean && !IsFloat(x.dtype)) {
    const Array sum = Reduce(Reduction::kSum, CastInto(kI64, x, "Div"), axes);
    return Cast(sum / Like(sum, x.count() / CountOf(dims)), x.dtype);
  }
  if (x.dtype == DType::kUint64 && (reduction == Reduction::kMax || reduction == Reduction::kMin)) {
    // Flipping the top bit turns unsigned order into signed order.
    const Array top_bit = Like(AsSigned(x), INT64_MIN);
    return Bitcast(ReduceCommonNumbers(reduction, AsSigned(x) + top_bit, axes, dims) + top_bit, x.dtype);
  }
  const Array common = x.dtype == DType::kUint64 ? AsSigned(x) : CastInto(kCommonNumbers, x, "reduction");
  return Cast(ReduceCommonNumbers(reduction, common, axes, dims), x.dtype);
}

}  // namespace upflow::ascend
