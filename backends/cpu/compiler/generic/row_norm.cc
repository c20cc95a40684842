#include <limits>
#include <vector>

#include "backends/cpu/compiler/generic/convert.h"
#include "backends/cpu/compiler/generic/parameters.h"
#include "backends/cpu/compiler/generic/tile_access.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Each kind goes over a row a few times, and all but the first find it in the nearest cache.
class RowWriter {
 public:
  RowWriter(Builder& b, const RowNorm& norm, const Value& row)
      : b_(b), norm_(norm), lanes_(b.target().float_lanes()), columns_(b.Argument(offsetof(Tile, columns))) {
    int next = 0;
    const auto take = [&](bool present, Scalar scalar) {
      return present ? TileOperand(b, next++, scalar).Row(row) : Pointer();
    };
    const Scalar element = ScalarOf(norm.dtype);
    result_ = take(true, element);
    data_ = take(true, element);
    for (int i = 0; i < norm.addends; ++i) addends_.push_back(take(true, element));
    scale_ = take(norm.has_scale, element);
    bias_ = take(norm.has_bias, element);
    sum_ = take(norm.writes_sum, element);
    mean_ = take(norm.writes_mean, kF32);
    inverse_deviation_ = take(norm.writes_inverse_deviation, kF32);
  }

  void Softmax() {
    const Variable highest = Vector(-kInfinity);
    ForRow([&](const Chunk& at) { highest.Set(Max(highest.Get(), at.Or(Data(at), -kInfinity))); });
    const Value shift = Reduce(highest.Get(), Max);

    const bool is_log = norm_.kind == RowNorm::Kind::kLogSoftmax;
    const bool keeps_powers = !is_log && result_.element() == kF32;
    const Variable sum = Vector(0);
    ForRow([&](const Chunk& at) {
      const Value power = ExpOfNonPositive(Data(at) - shift);
      if (keeps_powers) Store(at, power);
      sum.Set(sum.Get() + at.Or(power, 0));
    });
    const Value total = ReduceSum(sum.Get());
    const Value correction = is_log ? Log(total) : 1 / total;
    ForRow([&](const Chunk& at) {
      if (is_log) return Store(at, Data(at) - shift - correction);
      Store(at, (keeps_powers ? Load(result_, at) : ExpOfNonPositive(Data(at) - shift)) * correction);
    });
  }

  // A large mean cannot be held exactly, so the deviations from a first estimate also give what that one missed.
  void Standardize() {
    const bool centers = norm_.kind == RowNorm::Kind::kLayer;
    const Value count = Cast(columns_, kF32);
    if (!addends_.empty()) StoreSum();
    Value estimate;
    if (centers) {
      const Variable sum = Vector(0);
      ForRow([&](const Chunk& at) { sum.Set(sum.Get() + Data(at)); });
      estimate = ReduceSum(sum.Get()) / count;
    }
    const auto deviation = [&](const Chunk& at) { return centers ? Data(at) - estimate : Data(at); };

    const Variable sum = Vector(0);
    const Variable squares = Vector(0);
    ForRow([&](const Chunk& at) {
      const Value d = at.Or(deviation(at), 0);
      if (centers) sum.Set(sum.Get() + d);
      squares.Set(MulAdd(d, d, squares.Get()));
    });
    const Value missed = ReduceSum(sum.Get()) / count;
    const Value variance = Max(ReduceSum(squares.Get()) / count - missed * missed, 0);
    const Value factor = 1 / Sqrt(variance + norm_.epsilon);
    if (!mean_.empty()) mean_.Store(estimate + missed);
    if (!inverse_deviation_.empty()) inverse_deviation_.Store(factor);

    ForRow([&](const Chunk& at) {
      Value y = (centers ? deviation(at) - missed : deviation(at)) * factor;
      if (!scale_.empty()) y = bias_.empty() ? y * Load(scale_, at) : MulAdd(y, Load(scale_, at), Load(bias_, at));
      Store(at, y);
    });
  }

 private:
  struct Chunk {
    Value column;
    Value mask;
    // `value`, with `outside` in the lanes beyond the row's end.
    Value Or(const Value& value, const Value& outside) const {
      return mask.empty() ? value : Select(mask, value, outside);
    }
  };

  void ForRow(const std::function<void(const Chunk&)>& body) {
    b_.ForVectors(0, columns_, lanes_, [&](const Value& column, const Value& mask) { body({column, mask}); });
  }
  Variable Vector(const Value& initial) { return b_.Declare(b_.Constant({kF32, lanes_}, initial)); }
  Value Load(const Pointer& row, const Chunk& at) const { return Cast((row + at.column).Load(lanes_, at.mask), kF32); }
  void Store(const Chunk& at, const Value& y) const {
    (result_ + at.column).Store(Cast(y, result_.element()), at.mask);
  }
  Value Data(const Chunk& at) const {
    Value x = Load(data_, at);
    for (const Pointer& addend : addends_) x = x + Load(addend, at);
    return x;
  }

  // In float32 the later passes read the sum back. A narrower one might have overflowed, so they add again.
  void StoreSum() {
    const bool is_exact = result_.element() == kF32;
    if (sum_.empty() && !is_exact) return;
    const Pointer row = sum_.empty() ? result_ : sum_;
    ForRow([&](const Chunk& at) { (row + at.column).Store(Cast(Data(at), row.element()), at.mask); });
    if (!is_exact) return;
    data_ = row;
    addends_.clear();
  }

  Builder& b_;
  const RowNorm& norm_;
  const int lanes_;
  const Value columns_;
  Pointer result_, data_, scale_, bias_, sum_, mean_, inverse_deviation_;
  std::vector<Pointer> addends_;
};

}  // namespace

void Generate(Builder& b, const RowNorm& norm) {
  b.For(b.begin(), b.end(), [&](const Value& row) {
    RowWriter writer(b, norm, row);
    const bool is_softmax = norm.kind == RowNorm::Kind::kSoftmax || norm.kind == RowNorm::Kind::kLogSoftmax;
    is_softmax ? writer.Softmax() : writer.Standardize();
  });
}

}  // namespace upflow::cpu
