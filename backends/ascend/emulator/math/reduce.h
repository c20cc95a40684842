#pragma once

// Operators that work along axes: reductions, scans, sorting and normalisation.

#include "backends/ascend/emulator/math/elementwise.h"

namespace upflow::emulator {

// Replaces each line of `x` along `axis` by `length` cells of `type`.
Value MapLines(const Value& x, int64_t axis, aclDataType type, int64_t length,
               std::function<void(const Cells& line, Cell* out)> kernel);

// With kAdd, kMultiply, kMax or kMin. No axes means every axis.
Value Reduce(Binary operation, const Value& x, const Dims& axes, bool keep_dims);
Value Sum(const Value& x, const Dims& axes, bool keep_dims);
Value Mean(const Value& x, const Dims& axes, bool keep_dims);
Value Norm(const Value& x, double order, const Dims& axes, bool keep_dims);
Value LogSumExp(const Value& x, const Dims& axes, bool keep_dims);
Dims AxesFrom(int64_t first, const Value& x);

Value CumSum(const Value& x, int64_t axis, bool exclusive, bool reverse);
// The first `count` positions of a stable sort, as i64.
Value SortedPositions(const Value& x, int64_t axis, bool descending, int64_t count);
Value ArgExtreme(const Value& x, int64_t axis, bool largest, bool keep_dims);

Value Softmax(const Value& x, const Dims& axes);
Value LogSoftmax(const Value& x, const Dims& axes);

// The statistics keep the reduced axes, with extent 1.
struct Normalized {
  Value y;
  Value mean;
  Value variance;
  Value inverse_deviation;
};

// Over the axes from `first_axis`. Without `centre` this is RMS normalisation.
Normalized Normalize(const Value& x, int64_t first_axis, double epsilon, bool centre = true);
// x * scale + shift in the type of x. Either may be absent.
Value Affine(const Value& x, const Value& scale, const Value& shift);
// The parameters hold one value per channel; scale and shift may be absent.
Value BatchNorm(const Value& x, const Value& scale, const Value& shift, const Value& mean, const Value& variance,
                double epsilon);

// The same wide cells under another float type, so that mixed precisions combine without rounding.
Value Relabel(const Value& x, aclDataType type);

}  // namespace upflow::emulator
