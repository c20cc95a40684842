#include "backends/cpu/compiler/tuned/attention_steps.h"

#include <cmath>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/byte_vectors.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {

using enum Scalar;

namespace {

constexpr int kLineBytes = 64;

// What a softmax subtracts from the scores. In an empty row, zero gives them all a weight of zero, and so a sum of
// zero.
Value ShiftFor(const Value& largest) { return Select(largest == -INFINITY, 0, largest); }

class Normaliser {
 public:
  // Subnormal probabilities change no result, and would slow the product that follows on many processors.
  Normaliser(const Value& sum, ZeroWeights zeroes)
      : zeroes_(zeroes),
        scale_(zeroes == ZeroWeights::kNone ? 1 / sum : Select(sum == 0, 0, 1 / sum)),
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
  const Value panel_stride = b.Argument(offsetof(Arguments, panel_stride));
  const Value fill = b.Argument(offsetof(Arguments, fill), kF32);
  b.For(0, width, lanes, [&](const Value& query) {
    const auto move_block = [&](const Value& i, const Value& mask) {
      std::vector<Value> block(lanes);
      for (int row = 0; row < lanes; ++row) {
        block[row] = Cast((source + Min(query + row, last_query) * stride + i).Load(lanes, mask), kF32);
      }
      Transpose(block);
      Pointer to = panel + i * panel_stride + query;
      for (const Value& row : block) {
        to.Store(code.mode == kCopy  ? row
                 : code.mode == kAdd ? to.Load(lanes) + row
                                     : Select(row == 0, fill, to.Load(lanes)));
        to = to + panel_stride;
      }
    };
    // Few processors can mask a load of narrower elements.
    if (code.source != kF32) return b.ForVectors(b.begin(), b.end(), lanes, move_block);
    b.For(b.begin(), b.end(), lanes, [&](const Value& i) { move_block(i, b.FirstLanes(b.end() - i, lanes)); });
  });
}

// Each vector of a row has variables of its own, as LLVM takes three that are carried as one apart lane by lane.
void Generate(Builder& b, const PanelSoftmaxCode& code) {
  const int lanes = b.target().float_lanes();
  const Pointer panel = b.PointerArgument(offsetof(SoftmaxArguments, scores), kF32);
  const auto for_rows = [&](const std::function<void(const Pointer& row)>& body) {
    b.For(b.begin(), b.end(), [&](const Value& i) { body(panel + i * (PanelVectors(b.target()) * lanes)); });
  };
  std::vector<Variable> largest;
  std::vector<Variable> sums;
  for (int i = 0; i < code.vectors; ++i) {
    largest.push_back(b.Declare(b.Constant({kF32, lanes}, -INFINITY)));
    sums.push_back(b.Declare(b.Constant({kF32, lanes}, 0)));
  }

  for_rows([&](const Pointer& row) {
    for (int i = 0; i < code.vectors; ++i) largest[i].Set(Max(largest[i].Get(), (row + i * lanes).Load(lanes)));
  });
  for (const Variable& shift : largest) shift.Set(ShiftFor(shift.Get()));
  for_rows([&](const Pointer& row) {
    std::vector<Value> shifted(code.vectors);
    for (int i = 0; i < code.vectors; ++i) shifted[i] = (row + i * lanes).Load(lanes) - largest[i].Get();
    const Value weights = ExpOfNonPositive(Concat(shifted));
    for (int i = 0; i < code.vectors; ++i) sums[i].Set(sums[i].Get() + Slice(weights, i * lanes, lanes));
    row.Store(weights);
  });
  std::vector<Normaliser> normalisers;
  normalisers.reserve(sums.size());
  for (const Variable& sum : sums) normalisers.emplace_back(sum.Get(), code.zeroes);
  for_rows([&](const Pointer& row) {
    for (int i = 0; i < code.vectors; ++i) (row + i * lanes).Store(normalisers[i]((row + i * lanes).Load(lanes)));
  });
}

void Generate(Builder& b, const RowSoftmaxCode& code) {
  const int lanes = b.target().float_lanes();
  const Pointer row = b.PointerArgument(offsetof(RowSoftmaxArguments, scores), kF32);
  const Pointer totals = b.PointerArgument(offsetof(RowSoftmaxArguments, totals), kU8);
  const auto scores_at = [&](const Value& i, const Value& mask) {
    return mask.empty() ? (row + i).Load(lanes) : Select(mask, (row + i).Load(lanes, mask), -INFINITY);
  };

  const Variable largest = b.Declare(b.Constant({kF32, lanes}, -INFINITY));
  b.ForVectors(b.begin(), b.end(), lanes,
               [&](const Value& i, const Value& mask) { largest.Set(Max(largest.Get(), scores_at(i, mask))); });
  const Value largest_of_all = Reduce(largest.Get(), Max);
  const Value shift = ShiftFor(largest_of_all);
  const Variable sum = b.Declare(b.Constant({kF32, lanes}, 0));
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& i, const Value& mask) {
    const Value weights = ExpOfNonPositive(scores_at(i, mask) - shift);
    sum.Set(sum.Get() + weights);
    (row + i).Store(weights, mask);
  });
  const Value sum_of_all = ReduceSum(sum.Get());
  (totals + offsetof(SoftmaxTotals, largest)).As(kF32).Store(largest_of_all);
  (totals + offsetof(SoftmaxTotals, sum)).As(kF32).Store(sum_of_all);
  const Normaliser normalise(sum_of_all, code.zeroes);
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
  const Value rows = b.Argument(offsetof(Arguments, rows));
  const Value prefetched_by_row = (rows + (lanes - 1)) / rows;
  b.For(b.begin(), b.end(), lanes, [&](const Value& first) {
    const Value prefetch_end = Min(first + (kKeysAhead + lanes), b.Argument(offsetof(Arguments, valid_keys)));
    std::vector<Pointer> block(lanes);
    for (int key = 0; key < lanes; ++key) block[key] = keys + Min(first + key, b.end() - 1) * key_stride;
    b.For(0, rows, [&](const Value& row) {
      const Value ahead = first + kKeysAhead + row * prefetched_by_row;
      b.For(ahead, Min(ahead + prefetched_by_row, prefetch_end), [&](const Value& key) {
        b.For(0, size, kLineBytes / SizeOf(code.keys),
              [&](const Value& i) { (keys + key * key_stride + i).Prefetch(Pointer::Cache::kL2); });
      });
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
  constexpr int kTileRows = 4;
  const int lanes = b.target().float_lanes();
  const Pointer values = b.PointerArgument(offsetof(Arguments, values), code.values);
  const Value stride = b.Argument(offsetof(Arguments, value_stride));
  const Value last_valid = b.Argument(offsetof(Arguments, valid_keys)) - 1;
  const Value size = b.Argument(offsetof(Arguments, size));
  const Value rows = b.Argument(offsetof(Arguments, rows));
  // A tile that reaches past the last row repeats it.
  const auto add_tile = [&](const Value& first_row, int height, const Value& column, int count, const Value& mask) {
    std::vector<Pointer> weights;
    std::vector<Pointer> places;
    std::vector<Variable> sums;
    for (int i = 0; i < height; ++i) {
      const Value row = Min(first_row + i, rows - 1);
      const auto row_of = [&](size_t start, size_t step) {
        return b.PointerArgument(start, kF32) + row * b.Argument(step);
      };
      weights.push_back(row_of(offsetof(Arguments, weights), offsetof(Arguments, weight_stride)));
      places.push_back(row_of(offsetof(Arguments, sums), offsetof(Arguments, sum_stride)) + column);
      sums.push_back(b.Declare(places.back().Load(count, mask)));
    }
    b.For(b.begin(), b.end(), [&](const Value& key) {
      const Pointer ahead = values + column + Min(key + kKeysAhead, last_valid) * stride;
      for (int i = 0; i < count; i += kLineBytes / SizeOf(code.values)) (ahead + i).Prefetch(Pointer::Cache::kL2);
      const Value row = Cast((values + column + key * stride).Load(count, mask), kF32);
      for (int i = 0; i < height; ++i)
        sums[i].Set(MulAdd(row, Broadcast((weights[i] + key).Load(), count), sums[i].Get()));
    });
    for (int i = 0; i < height; ++i) places[i].Store(sums[i].Get(), mask);
  };
  const auto add_rows = [&](const Value& first_row, int height, int vectors) {
    const int width = vectors * lanes;
    const Value whole = size - size % width;
    b.For(0, whole, width, [&](const Value& column) { add_tile(first_row, height, column, width, {}); });
    b.ForVectors(whole, size, lanes,
                 [&](const Value& column, const Value& mask) { add_tile(first_row, height, column, lanes, mask); });
  };
  b.For(0, rows, kTileRows, [&](const Value& row) {
    b.If(
        row + 1 == rows, [&] { add_rows(row, 1, 4); },
        [&] { add_rows(row, kTileRows, b.target().vector_registers / (2 * kTileRows)); });
  });
}

}  // namespace upflow::cpu
