#include "graph/onnx/token_rules.h"

#include <cfloat>
#include <initializer_list>

#include "graph/onnx/ngrams.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

using ops::Builder;
using ops::Expr;

// Finite, as in ONNX Runtime.
constexpr float kBanned = -FLT_MAX;

Expr Ban(Builder& b, Expr scores, Expr is_banned) { return b.Op("Where", {is_banned, b.Real(kBanned), scores}); }

Expr IsOneOf(Builder& b, Expr ids, const Extents& listed) {
  const Expr hits = CountSet(b, b.Op("Equal", {AlongAxis(b, b.Ints(listed), 0, 2), ids}), 0);
  return b.Cast(hits, DType::kBool);
}

// Timestamps start early, come in pairs, never go back, and win whenever together they outweigh each other token.
Expr WithTimestampRules(Builder& b, const TokenRules& rules, Expr scores, Expr tokens) {
  constexpr int64_t kLatestFirstTimestamp = 50;
  const WhisperTokens& special = rules.whisper;
  const auto no = [&](Expr x) { return b.Op("Not", {x}); };
  const auto both = [&](Expr x, Expr y) { return b.Op("And", {x, y}); };
  const Expr ids = b.Positions(scores, 1);
  const Expr first = b.Int(special.first_timestamp);
  const Expr is_timestamp = b.Op("GreaterOrEqual", {ids, first});

  // These are [R, 1].
  const Expr stamped = b.Op("GreaterOrEqual", {tokens, first});
  const Expr places = b.Positions(tokens, 1);
  const auto stamped_where = [&](std::string_view comparison, double from_end) {
    return Any(b, both(stamped, b.Op(comparison, {places, Plus(b, b.Extent(tokens, 1), from_end)})), 1);
  };
  const Expr has_begun = stamped_where("Less", -1);
  const Expr ends_stamped = stamped_where("Equal", -1);
  const Expr awaits_twin = both(ends_stamped, both(has_begun, no(stamped_where("Equal", -2))));
  const Expr latest_place = Reduced(b, "ReduceMax", b.Op("Where", {stamped, places, b.Int(0)}), {1});
  const Expr latest = b.Op("GatherElements", {tokens, latest_place}, {{"axis", 1}});
  const Expr earliest_next = b.Op("Add", {latest, b.Cast(no(awaits_twin), DType::kInt64)});

  for (const Expr is_banned : {IsOneOf(b, ids, {special.no_timestamps, special.start_of_lm}),
                               both(has_begun, IsOneOf(b, ids, {special.start, special.translate, special.transcribe})),
                               both(both(ends_stamped, no(awaits_twin)), is_timestamp),
                               both(awaits_twin, b.Op("Less", {ids, b.Int(rules.end_token)})),
                               both(is_timestamp, b.Op("Less", {ids, earliest_next})),
                               both(no(has_begun), b.Op("Greater", {ids, Plus(b, first, kLatestFirstTimestamp)}))}) {
    scores = Ban(b, scores, is_banned);
  }
  const Expr border = b.Ints({special.first_timestamp});
  const Expr of_timestamps = Reduced(b, "ReduceLogSumExp", b.Slice(scores, 1, border, b.Ints({INT64_MAX})), {1});
  const Expr of_best_text = Reduced(b, "ReduceMax", b.Slice(scores, 1, b.Ints({0}), border), {1});
  return Ban(b, scores, both(b.Op("Greater", {of_timestamps, of_best_text}), no(is_timestamp)));
}

// A forced token is certain.
Expr WithForcedToken(Builder& b, const TokenRules& rules, Expr scores, Expr length) {
  const Expr count = b.Extent(rules.forced_tokens, 1);
  const Expr step = b.Op("Min", {b.Op("Sub", {length, rules.prompt_length}), count});
  const Expr forced = b.Op("Gather", {Resized(b, rules.forced_tokens, 1, Plus(b, count, 1), -1), step}, {{"axis", 1}});
  const Expr is_forced = b.Op("Equal", {b.Positions(scores, 1), forced});
  return b.Op("Where", {is_forced, b.Real(0), Ban(b, scores, Any(b, is_forced, 1))});
}

}  // namespace

std::vector<Expr*> TokenRules::Values() {
  return {&prompt_length, &repetition_penalty, &is_allowed,     &is_allowed_first, &min_length,
          &temperature,   &presence_penalties, &has_timestamps, &forced_tokens};
}

Expr TokenRules::Apply(Builder& b, Expr scores, Expr tokens) const {
  const Expr length = b.Extent(tokens, 1);
  if (repetition_penalty) {
    const Expr seen = b.Op("GatherElements", {scores, tokens}, {{"axis", 1}});
    const Expr lowered = b.Op("Where", {b.Op("Less", {seen, b.Real(0)}), b.Op("Mul", {seen, repetition_penalty}),
                                        b.Op("Div", {seen, repetition_penalty})});
    scores = b.Op("ScatterElements", {scores, tokens, lowered}, {{"axis", 1}});
  }
  if (unrepeated_size > 0) scores = WithoutRepeatedNgrams(b, scores, tokens, unrepeated_size, kBanned);
  if (is_allowed) scores = Ban(b, scores, b.Op("Not", {is_allowed}));
  if (is_allowed_first)
    scores = Ban(b, scores, b.Op("And", {b.Op("Equal", {length, prompt_length}), b.Op("Not", {is_allowed_first})}));
  if (min_length) {
    const Expr is_end = b.Op("Equal", {b.Positions(scores, 1), b.Int(end_token)});
    scores = Ban(b, scores, b.Op("And", {is_end, b.Op("Less", {length, min_length})}));
  }
  if (temperature)
    scores = b.Op("Div", {scores, b.Op("Where", {b.Op("Greater", {temperature, b.Real(0)}), temperature, b.Real(1)})});
  if (presence_penalties) scores = b.Op("Sub", {scores, presence_penalties});
  if (has_timestamps) scores = b.Op("Where", {has_timestamps, WithTimestampRules(b, *this, scores, tokens), scores});
  return forced_tokens ? WithForcedToken(b, *this, scores, length) : scores;
}

}  // namespace upflow::onnx
