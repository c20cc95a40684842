#include "backends/cpu/compiler/tuned/attention_steps.h"

#include <cmath>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {

using enum Scalar;

namespace {

// What a softmax subtracts from the scores. In an empty row, zero gives them all a weight of zero.
Value ShiftFor(const Value& largest, ZeroWeights zeroes) {
  return zeroes == ZeroWeights::kEmptyRows ? Select(largest == -INFINITY, 0, largest) : largest;
}

class Normaliser {
 public:
  // Subnormal probabilities change no result, and would slow the product that follows on many processors.
  Normaliser(const Value& sum, ZeroWeights zeroes)
      : zeroes_(zeroes),
        scale_(zeroes == ZeroWeights::kEmptyRows ? Select(sum == 0, 0, 1 / sum) : 1 / sum),
        least_(sum * 0x1p-126) {}

  Value operator()(const Value& weights) const {
    return Select(zeroes_ == ZeroWeights::kAllNans ? weights >= least_ : ~(weights < least_), weights * scale_, 0);
  }

 private:
  ZeroWeights zeroes_;
  Value scale_;
  Value least_;
};

// Of as many vectors as they have lanes: lane i of the result is the sum of vector i.
Value SumEach(std::vector<Value> vectors) {
  std::vector<int> even;
  std::vector<int> odd;
  for (int lane = 0; lane < vectors[0].lanes(); ++lane) {
    even.push_back(2 * lane);
    odd.push_back(2 * lane + 1);
  }
  for (size_t count = vectors.size() / 2; count > 0; count /= 2) {
    for (size_t i = 0; i < count; ++i) {
      vectors[i] = Shuffle(vectors[2 * i], vectors[2 * i + 1], even) + Shuffle(vectors[2 * i], vectors[2 * i + 1], odd);
    }
  }
  return vectors[0];
}

}  // namespace

void Generate(Builder& b, const TransposeToPanelCode& code) {
  using Arguments = TransposeToPanelArguments;
  using enum TransposeToPanelCode::Mode;
  const int lanes = b.target().float_lanes();
  const Pointer source = b.PointerArgument(offsetof(Arguments, source), code.source);
  const Value stride = b.Argument(offsetof(Arguments, source_stride));
  const Value last_query = b.Argument(offsetof(Arguments, queries)) - 1;
  const Pointer panel = b.PointerArgument(offsetof(Arguments, panel), kF32);
  const Value width = b.Argument(offsetof(Arguments, width));
  const Value fill = b.Argument(offsetof(Arguments, fill), kF32);
  b.For(0, width, lanes, [&](const Value& query) {
    const auto move_block = [&](const Value& i, const Value& mask) {
      std::vector<Value> block(lanes);
      for (int row = 0; row < lanes; ++row) {
        block[row] = Cast((source + Min(query + row, last_query) * stride + i).Load(lanes, mask), kF32);
      }
      Transpose(block);
      Pointer to = panel + i * width + query;
      for (const Value& row : block) {
        to.Store(code.mode == kCopy  ? row
                 : code.mode == kAdd ? to.Load(lanes) + row
                                     : Select(row == 0, fill, to.Load(lanes)));
        to = to + width;
      }
    };
    // Few processors can mask a load of narrower elements.
    if (code.source != kF32) return b.ForVectors(b.begin(), b.end(), lanes, move_block);
    b.For(b.begin(), b.end(), lanes, [&](const Value& i) { move_block(i, b.FirstLanes(b.end() - i, lanes)); });
  });
}

void Generate(Builder& b, const PanelSoftmaxCode& code) {
  const int lanes = b.target().float_lanes();
  const Pointer panel = b.PointerArgument(offsetof(SoftmaxArguments, scores), kF32);
  const Type row_type{kF32, code.vectors * lanes};
  const auto for_rows = [&](const std::function<void(const Pointer& row, const Value& scores)>& body) {
    b.For(b.begin(), b.end(), [&](const Value& i) {
      const Pointer row = panel + i * row_type.lanes;
      body(row, row.Load(row_type.lanes));
    });
  };

  const Variable largest = b.Declare(b.Constant(row_type, -INFINITY));
  for_rows([&](const Pointer&, const Value& scores) { largest.Set(Max(largest.Get(), scores)); });
  const Value shift = ShiftFor(largest.Get(), code.zeroes);
  const Variable sum = b.Declare(b.Constant(row_type, 0));
  for_rows([&](const Pointer& row, const Value& scores) {
    const Value weights = ExpOfNonPositive(scores - shift);
    sum.Set(sum.Get() + weights);
    row.Store(weights);
  });
  const Normaliser normalise(sum.Get(), code.zeroes);
  for_rows([&](const Pointer& row, const Value& weights) { row.Store(normalise(weights)); });
}

void Generate(Builder& b, const RowSoftmaxCode& code) {
  const int lanes = b.target().float_lanes();
  const Pointer row = b.PointerArgument(offsetof(SoftmaxArguments, scores), kF32);
  const auto scores_at = [&](const Value& i, const Value& mask) {
    return mask.empty() ? (row + i).Load(lanes) : Select(mask, (row + i).Load(lanes, mask), -INFINITY);
  };

  const Variable largest = b.Declare(b.Constant({kF32, lanes}, -INFINITY));
  b.ForVectors(b.begin(), b.end(), lanes,
               [&](const Value& i, const Value& mask) { largest.Set(Max(largest.Get(), scores_at(i, mask))); });
  const Value shift = ShiftFor(Reduce(largest.Get(), Max), code.zeroes);
  const Variable sum = b.Declare(b.Constant({kF32, lanes}, 0));
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& i, const Value& mask) {
    const Value weights = ExpOfNonPositive(scores_at(i, mask) - shift);
    sum.Set(sum.Get() + weights);
    (row + i).Store(weights, mask);
  });
  const Normaliser normalise(ReduceSum(sum.Get()), code.zeroes);
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& i, const Value& mask) {
    (row + i).Store(normalise((row + i).Load(lanes, mask)), mask);
  });
}

void Generate(Builder& b, const SoftCapCode& /*code*/) {
  const int lanes = b.target().float_lanes();
  const Pointer scores = b.PointerArgument(offsetof(SoftCapArguments, scores), kF32);
  const Value cap = b.Argument(offsetof(SoftCapArguments, cap), kF32);
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& i, const Value& mask) {
    (scores + i).Store(Tanh((scores + i).Load(lanes, mask) / cap) * cap, mask);
  });
}

// A vector's worth of keys at a time, which stay in L1 from one query to the next.
void Generate(Builder& b, const RowScoresCode& code) {
  using Arguments = RowScoresArguments;
  const int lanes = b.target().float_lanes();
  const Pointer queries = b.PointerArgument(offsetof(Arguments, queries), kF32);
  const Value size = b.Argument(offsetof(Arguments, size));
  const Pointer keys = b.PointerArgument(offsetof(Arguments, keys), code.keys);
  const Value key_stride = b.Argument(offsetof(Arguments, key_stride));
  const Pointer scores = b.PointerArgument(offsetof(Arguments, scores), kF32);
  const Value score_stride = b.Argument(offsetof(Arguments, score_stride));
  const Value scale = b.Argument(offsetof(Arguments, scale), kF32);
  b.For(b.begin(), b.end(), lanes, [&](const Value& first) {
    std::vector<Pointer> block(lanes);
    for (int key = 0; key < lanes; ++key) block[key] = keys + Min(first + key, b.end() - 1) * key_stride;
    b.For(0, b.Argument(offsetof(Arguments, rows)), [&](const Value& row) {
      std::vector<Variable> sums;
      sums.reserve(lanes);
      for (int key = 0; key < lanes; ++key) sums.push_back(b.Declare(b.Constant({kF32, lanes}, 0)));
      b.ForVectors(0, size, lanes, [&](const Value& i, const Value& mask) {
        const Value query = (queries + row * size + i).Load(lanes, mask);
        for (int key = 0; key < lanes; ++key) {
          sums[key].Set(MulAdd(query, Cast((block[key] + i).Load(lanes, mask), kF32), sums[key].Get()));
        }
      });
      std::vector<Value> products(lanes);
      for (int key = 0; key < lanes; ++key) products[key] = sums[key].Get();
      (scores + row * score_stride + first).Store(SumEach(products) * scale);
    });
  });
}

void Generate(Builder& b, const RowValuesCode& code) {
  using Arguments = RowValuesArguments;
  constexpr int kVectorsAtOnce = 4;
  const int lanes = b.target().float_lanes();
  const Pointer weights = b.PointerArgument(offsetof(Arguments, weights), kF32);
  const Pointer values = b.PointerArgument(offsetof(Arguments, values), code.values);
  const Value stride = b.Argument(offsetof(Arguments, value_stride));
  const Value size = b.Argument(offsetof(Arguments, size));
  const Pointer sums = b.PointerArgument(offsetof(Arguments, sums), kF32);
  const auto add_columns = [&](const Value& column, int count, const Value& mask) {
    const Variable sum = b.Declare((sums + column).Load(count, mask));
    b.For(b.begin(), b.end(), [&](const Value& key) {
      const Value row = Cast((values + key * stride + column).Load(count, mask), kF32);
      sum.Set(MulAdd(row, Broadcast((weights + key).Load(), count), sum.Get()));
    });
    (sums + column).Store(sum.Get(), mask);
  };
  const int width = kVectorsAtOnce * lanes;
  const Value whole = size - size % width;
  b.For(0, whole, width, [&](const Value& column) { add_columns(column, width, {}); });
  b.ForVectors(whole, size, lanes, [&](const Value& column, const Value& mask) { add_columns(column, lanes, mask); });
}

}  // namespace upflow::cpu
