#pragma once

// Element-wise operations and reductions. Operands have one type, and broadcast as in NumPy.

#include <vector>

#include "backends/ascend/primitives/types.h"
#include "backends/ascend/program/program.h"

namespace upflow::ascend {

// One element-wise function, as the two paths spell it. Other types are computed in a wider one.
struct Pointwise {
  AclnnFunction prebuilt;
  TypeSet prebuilt_types = 0;
  const char* compiled = nullptr;
  TypeSet compiled_types = 0;
  bool gives_bool = false;
};

// The prebuilt call gets `arguments` between its operands and its result; the compiled one gets `attributes`.
Array Apply(const Pointwise& function, std::vector<Array> operands, std::vector<AclnnArgument> arguments = {},
            std::vector<CompiledAttribute> attributes = {});

// A scalar of the same type.
Array Like(const Array& x, Number value);
// The least and the greatest value of a type; infinite for floats.
Number Lowest(DType dtype);
Number Highest(DType dtype);

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);  // Integers truncate.
Array operator-(const Array& x);
Array operator+(const Array& x, double term);
Array operator*(const Array& x, double factor);
Array Remainder(const Array& a, const Array& b);  // With the sign of `b`.
Array Pow(const Array& base, const Array& exponent);
Array Maximum(const Array& a, const Array& b);
Array Minimum(const Array& a, const Array& b);
Array Clamp(const Array& x, Number low, Number high);
Array Abs(const Array& x);
Array Sqrt(const Array& x);
Array Exp(const Array& x);
Array Log(const Array& x);
Array Erf(const Array& x);
Array Tanh(const Array& x);
Array Sigmoid(const Array& x);
Array Round(const Array& x);  // Ties go to even.

Array Equal(const Array& a, const Array& b);
Array NotEqual(const Array& a, const Array& b);
Array Less(const Array& a, const Array& b);
Array LessOrEqual(const Array& a, const Array& b);
Array And(const Array& a, const Array& b);
Array Or(const Array& a, const Array& b);
Array Not(const Array& x);
Array Where(const Array& condition, const Array& a, const Array& b);

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin, kProduct };

// Keeps the axes, with an extent of 1. Nothing reduces to the operation's identity.
Array Reduce(Reduction reduction, const Array& x, const Extents& axes);

}  // namespace upflow::ascend
