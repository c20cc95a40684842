// ONNX Runtime's operators on runs of token ids.

#include <cmath>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/ngrams.h"
#include "graph/onnx/ragged_batch.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

// Each length becomes nodes of its own.
int64_t ReadNgramSize(BodyWriter& b, std::string_view name, std::optional<int64_t> if_absent = {}) {
  constexpr int64_t kLongest = 64;
  const int64_t size = b.read().Count(name, if_absent);
  if (size <= kLongest) return size;
  b.Fail(Unsupported("{} is {}, but the limit is {}", name, size, kLongest));
  return 1;
}

void TranslateNgramRepeatBlock(BodyWriter& b) {
  b.Output(0, WithoutRepeatedNgrams(b, b.Input(1), b.Input(0), b.read().Count("ngram_size"), -HUGE_VALF));
}

// Appends the predicted tokens up to the first that departs from the source. Then finds the place in the source that
// follows the longest ending of the result, or gives -1 if there is not just one.
void TranslateBifurcationDetector(BodyWriter& b) {
  const Expr source = b.Input(0);
  const Expr length = b.Extent(source, 0);
  Expr tokens = b.Input(1);
  if (b.has_input(3)) {
    const Expr rest = b.Slice(source, 0, CheckedLengths(b, Int64s(b, b.Input(2)), source, 0), length);
    const Expr guesses = ReshapedTo(b, b.Slice(b.Input(3), 0, b.Ints({0}), b.Ints({-1})), b.Op("Shape", {rest}));
    const Expr misses =
        b.Op("CumSum", {b.Cast(b.Op("Not", {b.Op("Equal", {guesses, rest})}), DType::kInt64), b.Int(0)});
    const Expr hits = CountSet(b, b.Op("Equal", {misses, b.Int(0)}), 0);
    tokens = b.List({tokens, b.Slice(b.Input(3), 0, b.Ints({0}), Plus(b, hits, 1))});
  }
  const int64_t shortest = ReadNgramSize(b, "min_ngram_size", 1);
  const int64_t longest = ReadNgramSize(b, "max_ngram_size", 3);
  const auto padded = [&](Expr x) { return b.Op("Pad", {x, b.Ints({longest, 0})}); };
  const Expr ends = Plus(b, UpTo(b, length), 1);
  const Expr reach = b.Op("Min", {ends, b.Extent(tokens, 0)});
  Expr is_match;
  Expr found = b.Ints({-1});
  for (int64_t size = 1; size <= longest; ++size) {
    const Expr earlier = b.Op("Gather", {padded(source), Plus(b, ends, static_cast<double>(longest - size))});
    const Expr agrees = b.Op("Equal", {earlier, b.Pick(padded(tokens), 0, -size)});
    is_match = AndIfPresent(b, is_match, b.Op("And", {agrees, b.Op("GreaterOrEqual", {reach, b.Int(size)})}));
    if (size < shortest) continue;
    const Expr count = CountSet(b, is_match, 0);
    const Expr end = b.Op("ReduceSum", {b.Op("Where", {is_match, ends, b.Int(0)})});
    found = b.Op("Where", {b.Op("Equal", {count, b.Int(0)}), found,
                           b.Op("Where", {b.Op("Equal", {count, b.Int(1)}), end, b.Int(-1)})});
  }
  b.Output(0, tokens);
  b.Output(1, ReshapedTo(b, found, b.Op("Shape", {b.Input(2)})));
}

// A convolution over the characters of each word, and its maximum over the windows that start within the word.
void TranslateWordConvEmbedding(BodyWriter& b) {
  b.read().Ignore({"char_embedding_size", "conv_window_size", "embedding_size"});  // The weights say the same.
  const Expr characters = b.Op("Unsqueeze", {b.Op("Gather", {b.Input(3), b.Input(0)}), b.Ints({1})});
  const Expr maps = b.Op("Tanh", {b.Op("Conv", {characters, b.Input(1), b.Input(2)})});  // [words, filters, windows, 1]
  const Expr is_character = b.Op("Greater", {b.Input(0), Like(b, b.Input(0), 0)});
  const Expr last_window =
      b.Op("Max", {b.Op("Sub", {CountSet(b, is_character, 1), b.Extent(b.Input(1), 2)}), b.Int(0)});
  const Expr counts =
      b.Op("LessOrEqual", {AlongAxis(b, b.Positions(maps, 2), 2, 4), b.Reshape(last_window, {-1, 1, 1, 1})});
  const Expr best = b.Op("ReduceMax", {b.Op("Where", {counts, maps, b.Real(-1)}), b.Ints({2, 3})}, {{"keepdims", 0}});
  b.Output(0, b.Op("Where", {b.Slice(is_character, 1, b.Ints({0}), b.Ints({1})), best, b.Real(0)}));
}

// Hashes the runs of 2 to `size` tokens that end at each token. Rows are [B, tokens].
class NgramHasher {
 public:
  // The node has the past ids from input `first` on, then the heads' offsets, and the id that ends a sequence.
  NgramHasher(BodyWriter& b, size_t first)
      : b_(b),
        first_(first),
        size_(ReadNgramSize(b, "max_ngram_size")),
        pad_(b.Cast(b.Int(b.read().Int("pad_id")), b.dtype(b.Input(0)))) {
    if (size_ < 2) b.Fail(InvalidModel("max_ngram_size is {}, but must be at least 2", size_));
    filler_ = b.has_input(first + 2) ? b.Reshape(b.Input(first + 2), {}) : pad_;
  }

  int64_t past_length() const { return size_ - 1; }
  Expr pad() const { return pad_; }

  // `past`, or else as much of `filler`, and then `rows`.
  Expr History(Expr past, Expr filler, Expr rows) const {
    const Expr shape = b_.List({b_.Extent(rows, 0), b_.Ints({past_length()})});
    return b_.Op("Concat", {past ? ReshapedTo(b_, past, shape) : b_.Op("Expand", {filler, shape}), rows},
                 {{"axis", 1}});
  }
  Expr HistoryOfIds(Expr ids) const { return History(b_.OptionalInput(first_), filler_, ids); }
  // Without a past, the first segment reaches back.
  Expr HistoryOfSegments(Expr past, Expr segments) const {
    return History(past, b_.Slice(segments, 1, b_.Ints({0}), b_.Ints({1})), segments);
  }

  // [B, tokens, heads], from histories. A run does not reach back past an end or into another segment.
  Expr Hashes(Expr ids, Expr segments) const {
    BodyWriter& b = b_;
    const bool stops_at_ends = b.read().Flag("reset_on_eos") && b.has_input(first_ + 2);
    const int64_t heads = b.read().Count("n_head_per_ngram");
    const Expr moduli = b.Reshape(b.Input(2), {past_length(), heads});
    const auto back = [&](Expr history, int64_t steps) {
      return b.Slice(history, 1, b.Ints({past_length() - steps}), b.Ints({steps > 0 ? -steps : INT64_MAX}));
    };
    Expr mix = b.Op("Mul", {back(ids, 0), b.Pick(b.Input(1), 0, 0)});
    Expr reaches;
    std::vector<Expr> hashes;
    for (int64_t steps = 1; steps < size_; ++steps) {
      Expr earlier = back(ids, steps);
      if (stops_at_ends) reaches = AndIfPresent(b, reaches, b.Op("Not", {b.Op("Equal", {earlier, filler_})}));
      if (segments) reaches = AndIfPresent(b, reaches, b.Op("Equal", {back(segments, steps), back(segments, 0)}));
      if (reaches) earlier = b.Op("Where", {reaches, earlier, filler_});
      mix = b.Op("BitwiseXor", {mix, b.Op("Mul", {earlier, b.Pick(b.Input(1), 0, steps)})});
      hashes.push_back(b.Op("Mod", {b.Op("Unsqueeze", {mix, b.Ints({2})}), b.Pick(moduli, 0, steps - 1)}));
    }
    return b.AddIfPresent(b.Op("Concat", hashes, {{"axis", 2}}), b.OptionalInput(first_ + 1));
  }

 private:
  BodyWriter& b_;
  size_t first_;
  int64_t size_;
  Expr pad_;
  Expr filler_;  // For what a run cannot reach.
};

void TranslateNgramHashMapping(BodyWriter& b) {
  const NgramHasher hasher(b, 3);
  const Expr ids = hasher.HistoryOfIds(b.Input(0));
  b.Output(0, hasher.Hashes(ids, b.has_input(6) ? hasher.HistoryOfSegments({}, b.Input(6)) : Expr()));
  b.Output(1, b.Slice(ids, 1, b.Ints({-hasher.past_length()}), b.Ints({INT64_MAX})));
}

void TranslateVarlenNgramHashMapping(BodyWriter& b) {
  const NgramHasher hasher(b, 4);
  const RaggedBatch batch(b, b.Input(3), b.Input(0));
  const Expr rows = batch.Padded(b.Input(0));
  const Expr ids = hasher.HistoryOfIds(rows);
  const Expr segments =
      b.has_input(7) ? hasher.HistoryOfSegments(b.OptionalInput(8), batch.Padded(b.Input(7))) : Expr();
  b.Output(0, batch.Packed(hasher.Hashes(ids, segments)));
  b.Output(1, RowsFrom(b, ids, batch.lengths(), hasher.past_length()));
  if (segments) b.Output(2, RowsFrom(b, segments, batch.lengths(), hasher.past_length()));
  const Capture capture(b, 9, batch.lengths());
  if (!b.wants_output(3)) return;
  const Expr taken = b.Op("Expand", {Plus(b, b.Positions(rows, 1), 1), b.Op("Shape", {rows})});
  b.Output(3, capture.Of(RowsFrom(b, ids, taken, hasher.past_length()), hasher.pad()));
}

constexpr Translation kOps[] = {
    {"BifurcationDetector", TranslateBifurcationDetector}, {"NGramHashMapping", TranslateNgramHashMapping},
    {"NGramRepeatBlock", TranslateNgramRepeatBlock},       {"VarlenNGramHashMapping", TranslateVarlenNgramHashMapping},
    {"WordConvEmbedding", TranslateWordConvEmbedding},
};

}  // namespace

std::span<const Translation> TokenTranslations() { return kOps; }

}  // namespace upflow::onnx
