// ONNX Runtime's operators that generate a whole sequence with a decoder, which they have as an attribute. Each becomes
// a Loop around that graph. B is the items, and R the rows: each item's beams.

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "graph/onnx/alignment.h"
#include "graph/onnx/body_writer.h"
#include "graph/onnx/subgraphs.h"
#include "graph/onnx/token_choice.h"
#include "graph/onnx/token_rules.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

using ops::Builder;
using Exprs = std::vector<Expr>;
using Method = TokenChoice::Method;
using Places = std::vector<Expr*>;

enum class ModelType : uint8_t { kGpt, kT5, kWhisper };

bool IsCache(const proto::ValueInfoProto& input) { return input.type().tensor_type().shape().dim_size() >= 4; }
bool HasInput(const proto::GraphProto& graph, std::string_view name) {
  return std::ranges::find(graph.input(), name, &proto::ValueInfoProto::name) != graph.input().end();
}
// A cache is [R, heads, tokens, size], or keys and values together with an axis of 2 before that.
int64_t RowAxisOf(Builder& b, Expr cache) { return b.RankOf(cache) - 4; }

Exprs Present(const Places& places) {
  Exprs values;
  for (const Expr* place : places) {
    if (*place) values.push_back(*place);
  }
  return values;
}

void ReplacePresent(const Places& places, const Exprs& values) {
  auto next = values.begin();
  for (Expr* place : places) {
    if (*place) *place = *next++;
  }
}

// The attributes and the values of a search, the latter in whichever graph is being written.
struct Search {
  const proto::GraphProto* decoder = nullptr;
  int64_t vocabulary = 0;       // If positive, later logits are padding.
  bool rereads_tokens = false;  // The decoder takes all of them at each step.
  bool has_fixed_caches = false;
  int64_t scoring_layers = 0;  // Those whose scores of cross attention follow the decoder's caches.
  TokenRules rules;
  TokenChoice choice;
  Expr max_length;
  Expr encoder_ids, encoder_mask, encoder_states;
  Exprs cross_caches;

  // These change with each step.
  Candidates found;
  Expr new_tokens;       // [R, tokens] that the decoder has not seen.
  Expr positions, mask;  // Without an encoder: of those, and of all.
  Expr next_position;    // [R, 1]
  Exprs caches;
  Alignment alignment;  // Optional.

  int64_t cache_count() const { return decoder->output_size() - 1 - scoring_layers; }

  Places Fixed() {
    Places places = rules.Values();
    places.insert(places.end(), {&choice.seed, &choice.length_penalty, &max_length, &encoder_ids, &encoder_mask,
                                 &encoder_states, &alignment.heads});
    for (Expr& cache : cross_caches) places.push_back(&cache);
    return places;
  }

  Places Carried() {
    Places places = found.Values();
    places.insert(places.end(), {&new_tokens, &positions, &mask, &next_position, &alignment.scores});
    for (Expr& cache : caches) places.push_back(&cache);
    return places;
  }

  // Beams swap their caches here, so the decoder sees each row as an item with one beam.
  Expr NamedInput(Builder& b, std::string_view name) const {
    if (name == "input_ids") return rereads_tokens ? found.tokens : new_tokens;
    if (name == "position_ids") return positions;
    if (name == "attention_mask") return mask;
    if (name == "encoder_input_ids") return encoder_ids;
    if (name == "encoder_attention_mask") return encoder_mask;
    if (name == "past_sequence_length") return b.Op("Sub", {b.Extent(found.tokens, 1), b.Extent(new_tokens, 1)});
    if (name == "beam_width") return b.Ints({1});
    if (name == "cache_indirection")
      return b.Op("Expand", {b.Int(0), b.List({b.Extent(found.tokens, 0), b.Ints({1}), max_length})});
    return {};
  }

  // Runs a decoder, and chooses the next tokens.
  void Step(Builder& b, const Subgraphs& subgraphs, const proto::GraphProto& graph) {
    Exprs all_caches = caches;
    all_caches.insert(all_caches.end(), cross_caches.begin(), cross_caches.end());
    auto next_cache = all_caches.begin();
    Exprs inputs;
    for (const proto::ValueInfoProto& input : graph.input()) {
      if (IsCache(input) && next_cache != all_caches.end()) {
        inputs.push_back(*next_cache++);
      } else if (input.name() == "encoder_hidden_states") {
        inputs.push_back(encoder_states);
      } else {
        inputs.push_back(b.Cast(NamedInput(b, input.name()), DType::kInt32));
      }
    }
    const Exprs outputs = subgraphs.Call(b, graph, inputs);
    if (outputs.size() != caches.size() + 1 + scoring_layers) {
      return b.Fail(InvalidModel("graph \"{}\" has {} outputs, but must give logits and {} caches", graph.name(),
                                 outputs.size(), caches.size()));
    }
    caches.assign(outputs.begin() + 1, outputs.end() - scoring_layers);
    if (alignment.scores) alignment.Record(b, std::span(outputs).last(scoring_layers), found);
    Choose(b, b.Pick(outputs[0], 1, -1));
  }

  // `logits` is [R, vocabulary].
  void Choose(Builder& b, Expr logits) {
    Expr scores = b.Cast(logits, DType::kFloat32);
    if (vocabulary > 0) scores = b.Slice(scores, 1, b.Ints({0}), b.Ints({vocabulary}));
    if (choice.method == Method::kBeams) scores = b.Op("LogSoftmax", {scores});
    if (const Expr parents = choice.Extend(b, rules.Apply(b, scores, found.tokens), found)) {
      for (Expr& cache : caches) cache = b.Op("Gather", {cache, parents}, {{"axis", RowAxisOf(b, cache)}});
    }
    new_tokens = b.Op("Gather", {found.tokens, b.Ints({-1})}, {{"axis", 1}});
    if (!mask) return;
    mask = Resized(b, mask, 1, b.Extent(found.tokens, 1), 1);
    positions = next_position;
    next_position = Plus(b, next_position, 1);
  }

  Expr GoesOn(Builder& b) const { return b.Reshape(Any(b, b.Op("Not", {found.is_done}), 0), {}); }
};

// Where an operator has its optional inputs.
constexpr size_t kNone = 99;
struct SearchInputs {
  size_t repetition_penalty, vocabulary_mask, prefix_mask, attention_mask;
  size_t prompt = kNone, aligned_heads = kNone, forced_tokens = kNone, temperature = kNone;
};

class SearchWriter {
 public:
  SearchWriter(BodyWriter& b, Method method, const SearchInputs& at)
      : b_(b),
        at_(at),
        subgraphs_(b.subgraphs()),
        beams_(method == Method::kBeams ? Number(3, DType::kInt64) : b.Ints({1})) {
    search_.choice = {
        .method = method, .end_token = b.read().Int("eos_token_id"), .pad_token = b.read().Int("pad_token_id")};
    search_.vocabulary = b.read().Int("vocab_size", -1);
    search_.max_length = b.Reshape(b.Cast(b.Input(1), DType::kInt64), {1});
    items_ = b.Op("Div", {UpTo(b, b.Op("Mul", {b.Extent(b.Input(0), 0), beams_})), beams_});
    ReadRules();
  }

  Search& search() { return search_; }
  // [B, vocabulary], if an encoder has made the first step.
  Expr first_logits() const { return first_logits_; }

  // An optional input of one element.
  Expr Number(size_t input, DType dtype) {
    return b_.has_input(input) ? b_.Reshape(b_.Cast(b_.Input(input), dtype), {1}) : Expr();
  }

  // Leaves search() as it is after the last step.
  void Run() {
    BodyWriter& b = b_;
    const int64_t type = b.read().Int("model_type", b.node().op == "WhisperBeamSearch" ? 2 : 0);
    if (type < 0 || type > 2) return b.Fail(InvalidModel("model_type is {}, but must be 0 to 2", type));
    search_.decoder = subgraphs_.Find("decoder");
    const proto::GraphProto* encoder = subgraphs_.Find("encoder");
    if (search_.decoder == nullptr || search_.decoder->output().empty() || (type != 0) != (encoder != nullptr))
      return b.Fail(InvalidModel("it needs a decoder, and an encoder just if model_type is 1 or 2"));
    search_.has_fixed_caches = HasInput(*search_.decoder, "past_sequence_length");
    const int64_t start_token = b.read().Int("decoder_start_token_id", -1);
    if (encoder != nullptr) {
      // A layer gives two caches and its scores.
      if (b.read().Flag("decoder_output_cross_qk")) search_.scoring_layers = (search_.decoder->output_size() - 1) / 3;
      Encode(*encoder, static_cast<ModelType>(type), start_token);
      StartAlignment();
    } else {
      StartDecoding();
    }

    const Expr turns = b.Reshape(b.Op("Sub", {search_.max_length, b.Extent(search_.found.tokens, 1)}), {});
    const auto turn = [&](Builder& inner, const Subgraphs& subgraphs, const Exprs& carried, const Exprs& fixed) {
      Search search = search_;
      const Places places = search.Carried();
      ReplacePresent(places, carried);
      ReplacePresent(search.Fixed(), fixed);
      search.Step(inner, subgraphs, *search.decoder);
      Exprs results = Present(search.Carried());
      results.insert(results.begin(), search.GoesOn(inner));
      return results;
    };
    const Places carried = search_.Carried();
    ReplacePresent(carried,
                   subgraphs_.Loop(b, turns, search_.GoesOn(b), Present(carried), Present(search_.Fixed()), turn));
  }

 private:
  // [B, ...] to [R, ...]. Passes on what is absent.
  Expr ForEachBeam(Expr x) { return x ? b_.Op("Gather", {x, items_}) : x; }

  void ReadRules() {
    BodyWriter& b = b_;
    TokenRules& rules = search_.rules;
    rules.end_token = search_.choice.end_token;
    rules.unrepeated_size = b.read().Int("no_repeat_ngram_size", 0);
    rules.min_length = Number(2, DType::kInt64);
    rules.repetition_penalty = Number(at_.repetition_penalty, DType::kFloat32);
    rules.is_allowed = b.Cast(b.OptionalInput(at_.vocabulary_mask), DType::kBool);
    rules.is_allowed_first = ForEachBeam(b.Cast(b.OptionalInput(at_.prefix_mask), DType::kBool));
    rules.forced_tokens = ForEachBeam(b.Cast(b.OptionalInput(at_.forced_tokens), DType::kInt64));
    rules.temperature = Number(at_.temperature, DType::kFloat32);
  }

  // `prompt` is [B, tokens].
  void Start(Expr prompt) {
    BodyWriter& b = b_;
    Candidates& found = search_.found;
    search_.new_tokens = found.tokens = ForEachBeam(b.Cast(prompt, DType::kInt64));
    search_.rules.prompt_length = b.Extent(prompt, 1);
    const Expr items = b.Extent(prompt, 0);
    found.is_done = b.Cast(b.Op("Expand", {b.Int(0), b.List({items, b.Ints({1})})}), DType::kBool);
    if (search_.choice.method != Method::kBeams) return;
    // An item's beams start alike, so only the first counts.
    const Expr shape = b.List({items, beams_});
    found.sums =
        b.Op("Expand", {b.Op("Where", {b.Cast(UpTo(b, beams_), DType::kBool), b.Real(-1e9), b.Real(0)}), shape});
    found.ended_scores = b.Op("Expand", {b.Real(-HUGE_VAL), shape});
    found.ended_tokens = b.Op("Expand", {b.Int(search_.choice.pad_token), b.List({shape, search_.max_length})});
    if (!b.wants_output(2)) return;
    const auto& logits = search_.decoder->output(0).type().tensor_type().shape().dim();
    const int64_t declared = logits.empty() ? 0 : logits.rbegin()->dim_value();
    const int64_t vocabulary = search_.vocabulary > 0 ? search_.vocabulary : declared;
    found.history = b.Op("Expand", {b.Real(0), b.List({b.Ints({0}), shape, b.Ints({vocabulary})})});
  }

  // Caches without a token, as the decoder declares those that it returns.
  void ClearCaches() {
    BodyWriter& b = b_;
    for (const proto::ValueInfoProto& input : search_.decoder->input()) {
      if (!IsCache(input) || std::ssize(search_.caches) == search_.cache_count()) continue;
      const auto& dims = input.type().tensor_type().shape().dim();
      const int64_t heads = dims[dims.size() - 3].dim_value();
      const int64_t size = dims[dims.size() - 1].dim_value();
      const std::optional<DType> dtype = DTypeFromOnnx(input.type().tensor_type().elem_type());
      if (heads <= 0 || size <= 0 || !dtype)
        return b.Fail(
            InvalidModel("the decoder must declare the type, the heads and the head size of \"{}\"", input.name()));
      const Expr shape = b.List({b.Ints(Extents(dims.size() - 4, 2)), b.Extent(items_, 0), b.Ints({heads}),
                                 search_.has_fixed_caches ? search_.max_length : b.Ints({0}), b.Ints({size})});
      search_.caches.push_back(b.Op("Expand", {b.Real(0, *dtype), shape}));
    }
  }

  Expr IsToken(Expr ids) { return b_.Op("Not", {b_.Op("Equal", {ids, b_.Int(search_.choice.pad_token)})}); }
  Expr TokensSoFar(Expr ids) { return b_.Op("CumSum", {b_.Cast(IsToken(ids), DType::kInt64), b_.Int(1)}); }

  // Padding has no position.
  void StartDecoding() {
    BodyWriter& b = b_;
    Start(b.Input(0));
    const Expr tokens = search_.found.tokens;
    const Expr is_token = IsToken(tokens);
    search_.mask =
        b.Cast(b.has_input(at_.attention_mask) ? ForEachBeam(b.Input(at_.attention_mask)) : is_token, DType::kInt64);
    search_.positions = b.Op("Where", {is_token, Plus(b, TokensSoFar(tokens), -1), b.Int(0)});
    search_.next_position = CountSet(b, is_token, 1);
    ClearCaches();
    if (const proto::GraphProto* first = subgraphs_.Find("init_decoder")) search_.Step(b, subgraphs_, *first);
  }

  // An encoder that takes the prompt also makes the first step: it gives logits, its states, the decoder's caches, and
  // those of cross attention. Any other gives only the last.
  void Encode(const proto::GraphProto& encoder, ModelType type, int64_t start_token) {
    BodyWriter& b = b_;
    if (start_token < 0 && !b.has_input(at_.prompt))
      return b.Fail(InvalidModel("it needs decoder_start_token_id or decoder_input_ids"));
    const Expr prompt = b.has_input(at_.prompt)
                            ? b.Input(at_.prompt)
                            : b.Op("Expand", {b.Int(start_token), b.List({b.Extent(b.Input(0), 0), b.Ints({1})})});
    Start(prompt);
    Exprs inputs = {b.Input(0)};
    if (type == ModelType::kT5) {
      // Only padding before the first token is hidden.
      const Expr mask = b.has_input(at_.attention_mask)
                            ? b.Input(at_.attention_mask)
                            : b.Cast(TokensSoFar(b.Cast(b.Input(0), DType::kInt64)), DType::kBool);
      inputs.push_back(b.Cast(mask, DType::kInt32));
      search_.encoder_ids = ForEachBeam(inputs[0]);
      search_.encoder_mask = ForEachBeam(inputs[1]);
    }
    const bool makes_a_step = encoder.input_size() > std::ssize(inputs);
    if (makes_a_step) inputs.push_back(b.Cast(prompt, DType::kInt32));
    const auto& id_extents = search_.decoder->input().empty()
                                 ? proto::TensorShapeProto::default_instance().dim()
                                 : search_.decoder->input(0).type().tensor_type().shape().dim();
    search_.rereads_tokens = id_extents.size() == 2 && id_extents[1].dim_value() != 1;

    const Exprs outputs = subgraphs_.Call(b, encoder, inputs);
    const size_t first_cross = makes_a_step ? search_.cache_count() + 2 : 0;
    if (outputs.size() < first_cross)
      return b.Fail(InvalidModel("the encoder has {} outputs, but needs at least {}", outputs.size(), first_cross));
    for (size_t index = first_cross; index < outputs.size(); ++index)
      search_.cross_caches.push_back(ForEachBeam(outputs[index]));
    if (!makes_a_step) return ClearCaches();
    if (HasInput(*search_.decoder, "encoder_hidden_states")) search_.encoder_states = ForEachBeam(outputs[1]);
    for (size_t index = 2; index < first_cross; ++index) {
      const Expr cache = ForEachBeam(outputs[index]);
      search_.caches.push_back(search_.has_fixed_caches ? Resized(b, cache, 2, search_.max_length) : cache);
    }
    first_logits_ = b.Pick(outputs[0], 1, -1);
    search_.Choose(b, ForEachBeam(first_logits_));
  }

  // It covers the decoder's steps, and not the encoder's.
  void StartAlignment() {
    b_.IgnoreInputs({at_.aligned_heads});
    if (search_.scoring_layers == 0 || search_.cross_caches.empty() || !b_.wants_output(3)) return;
    search_.alignment.Start(b_, b_.OptionalInput(at_.aligned_heads), search_.scoring_layers, search_.cross_caches[0],
                            search_.found);
  }

  BodyWriter& b_;
  const SearchInputs at_;
  const Subgraphs& subgraphs_;
  Expr beams_;
  Expr items_;  // [R]: the item of each row.
  Expr first_logits_;
  Search search_;
};

constexpr SearchInputs kInputsOfOneBeam = {
    .repetition_penalty = 3, .vocabulary_mask = 4, .prefix_mask = 5, .attention_mask = 6};

void OutputOneBeam(BodyWriter& b, SearchWriter& writer) {
  writer.Run();
  const Search& search = writer.search();
  b.Output(0,
           b.Cast(Resized(b, search.found.tokens, 1, search.max_length, static_cast<double>(search.choice.pad_token)),
                  DType::kInt32));
}

void TranslateGreedySearch(BodyWriter& b) {
  SearchWriter writer(b, Method::kGreedy, kInputsOfOneBeam);
  OutputOneBeam(b, writer);
}

void TranslateSampling(BodyWriter& b) {
  SearchWriter writer(b, Method::kSampling, kInputsOfOneBeam);
  Search& search = writer.search();
  search.choice.kept_probability = b.read().Float("top_p", 0);
  search.choice.fewest_kept = std::max<int64_t>(b.read().Flag("custom") ? 1 : b.read().Int("min_tokens_to_keep", 1), 1);
  search.choice.dropped_score = b.read().Float("filter_value", -1e20F);
  search.choice.seed = b.has_input(8) ? writer.Number(8, DType::kInt64) : b.Int(0);
  search.rules.temperature = b.Real(b.read().Float("temperature", 1));
  if (b.has_input(7))
    search.rules.presence_penalties =
        Times(b, b.Cast(b.Input(7), DType::kFloat32), b.read().Float("presence_penalty", 0));
  b.read().Ignore({"min_tokens_to_keep", "presence_penalty"});
  OutputOneBeam(b, writer);
}

WhisperTokens ReadWhisperTokens(ops::AttributeReader& read) {
  return {.start = read.Int("decoder_start_token_id", -1),
          .translate = read.Int("translate_token_id", -1),
          .transcribe = read.Int("transcribe_token_id", -1),
          .start_of_lm = read.Int("start_of_lm_token_id", -1),
          .no_timestamps = read.Int("no_timestamps_token_id", -1),
          .first_timestamp = read.Int("beginning_timestamp_token_id", -1)};
}

void TranslateBeamSearch(BodyWriter& b) {
  if (!b.has_input(3)) return b.Fail(InvalidModel("num_beams is missing, but is required"));
  SearchWriter writer(b, Method::kBeams,
                      {.repetition_penalty = 6,
                       .vocabulary_mask = 7,
                       .prefix_mask = 8,
                       .attention_mask = 9,
                       .prompt = 10,
                       .aligned_heads = 12,
                       .forced_tokens = 13,
                       .temperature = 14});
  Search& search = writer.search();
  search.choice.stops_early = b.read().Flag("early_stopping");
  search.choice.length_penalty = b.has_input(5) ? writer.Number(5, DType::kFloat32) : b.Real(1);
  search.rules.whisper = ReadWhisperTokens(b.read());
  // Timestamps need their first id, which older files lack.
  if (const Expr processor = writer.Number(11, DType::kInt64); processor && search.rules.whisper.first_timestamp > 0)
    search.rules.has_timestamps = b.Op("Equal", {processor, b.Int(1)});
  writer.Run();

  search.choice.EndBeams(b, search.found);
  const Expr wanted = UpTo(b, Int64s(b, b.Input(4)));
  const auto best = [&](Expr x, DType dtype) { return b.Cast(b.Op("Gather", {x, wanted}, {{"axis", 1}}), dtype); };
  const DType real = b.dtype(b.OptionalInput(5));
  b.Output(0, best(search.found.ended_tokens, DType::kInt32));
  b.Output(1, best(search.found.ended_scores, real));
  const Expr most_steps = b.Op("Sub", {search.max_length, search.rules.prompt_length});
  b.Output(2, b.Cast(Resized(b, search.found.history, 0, most_steps), real));
  if (search.alignment.scores) b.Output(3, search.alignment.Of(b, best(search.found.ended_sources, DType::kInt64)));
  const int64_t silence = b.read().Int("no_speech_token_id", -1);
  if (silence >= 0 && writer.first_logits())
    b.Output(4, b.Cast(b.Pick(b.Op("Softmax", {Widened(b, writer.first_logits())}), 1, silence), real));
}

constexpr Translation kOps[] = {
    {.name = "BeamSearch", .translate = TranslateBeamSearch, .has_subgraphs = true},
    {.name = "GreedySearch", .translate = TranslateGreedySearch, .has_subgraphs = true},
    {.name = "Sampling", .translate = TranslateSampling, .has_subgraphs = true},
    {.name = "WhisperBeamSearch", .translate = TranslateBeamSearch, .has_subgraphs = true},
};

}  // namespace

std::span<const Translation> SearchTranslations() { return kOps; }

}  // namespace upflow::onnx
