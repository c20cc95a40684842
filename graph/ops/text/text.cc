#include "graph/ops/text/text.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/ml/attribute_tensor.h"

namespace upflow::ops {
namespace {

constexpr DTypeSet kStrings = DTypes(DType::kString);

Result<Types> InferStringConcat(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kStrings));
  if (!AllRanked(context)) return Single(DType::kString);
  UF_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(*context.input(0).shape, *context.input(1).shape));
  return Single(DType::kString, std::move(shape));
}

Result<Types> InferStringNormalizer(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) {
    if (shape->size() == 2) UF_RETURN_IF_ERROR(RequireShape(context, 0, {1, shape->back()}));
    shape->back() = context.new_symbol();
  }
  return Single(DType::kString, std::move(shape));
}

// One pass with no copy, which costs about as much as clearing one row of the result.
Result<int64_t> CountColumns(const Attributes& attributes) {
  const auto* columns = std::get_if<std::vector<int64_t>>(attributes.Find("ngram_indexes"));
  if (columns == nullptr || columns->empty()) return InvalidModel("ngram_indexes must list integers");
  // Unsigned, so that a negative index is too high.
  const uint64_t highest =
      std::reduce(columns->begin(), columns->end(), uint64_t{0}, [](uint64_t a, uint64_t b) { return std::max(a, b); });
  if (highest > INT32_MAX) return InvalidModel("an n-gram cannot have index {}", static_cast<int64_t>(highest));
  return highest + 1;
}

Result<Types> InferTfIdf(const InferContext& context) {
  const DType pool = SummariseAttribute(context.node.attributes, {"pool_strings", "pool_int64s"}).dtype;
  if (!Contains(kStrings | kIndices, pool)) return InvalidModel("it needs pool_strings or pool_int64s");
  UF_RETURN_IF_ERROR(RequireDType(context, 0, pool == DType::kString ? kStrings : kIndices));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  UF_ASSIGN_OR_RETURN(const int64_t columns, CountColumns(context.node.attributes));
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) shape->back() = columns;
  return Single(DType::kFloat32, std::move(shape));
}

// The pool holds all 1-grams, then all 2-grams, and so on.
Status ReadGrams(const Attributes& attributes, TfIdf& op) {
  UF_ASSIGN_OR_RETURN(std::vector<int64_t> starts, attributes.Ints("ngram_counts"));
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> columns, attributes.Ints("ngram_indexes"));
  UF_ASSIGN_OR_RETURN(std::vector<float> weights, attributes.Floats("weights"));
  starts.push_back(op.pool.count());
  if (starts.front() != 0 || !std::ranges::is_sorted(starts)) {
    return InvalidModel("ngram_counts must ascend from 0 to at most {}, the size of the pool", op.pool.count());
  }
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    for (int64_t first = starts[length - 1]; first + length <= starts[length]; first += length)
      op.grams.push_back({first, length});
  }
  if (weights.empty()) weights.resize(columns.size(), 1);
  if (columns.size() != op.grams.size() || weights.size() != op.grams.size()) {
    return InvalidModel("the pool has {} n-grams, but there are {} ngram_indexes and {} weights", op.grams.size(),
                        columns.size(), weights.size());
  }
  for (size_t index = 0; index < columns.size(); ++index) {
    op.grams[index].column = columns[index];
    op.grams[index].weight = weights[index];
  }
  return Ok();
}

StringNormalizer::Alphabet AlphabetOf(std::string_view locale) {
  using enum StringNormalizer::Alphabet;
  if (locale == "C" || locale == "POSIX") return kAscii;
  const std::string_view language = locale.substr(0, locale.find_first_of("_-."));
  return language == "tr" || language == "az" ? kTurkic : kUnicode;
}

constexpr std::string_view kNormalizerTables[] = {"case_change_action", "is_case_sensitive", "locale", "stopwords"};
constexpr std::string_view kTfIdfTables[] = {"max_gram_length", "max_skip_count", "min_gram_length", "mode",
                                             "ngram_counts",    "ngram_indexes",  "pool_int64s",     "pool_strings",
                                             "weights"};

// Each item may start an n-gram with any skip.
double FlopsOfTfIdf(const Work& work) { return Work::Count(work.inputs[0]) * work.inputs[0].back(); }

}  // namespace

Result<StringSplit> StringSplit::Parse(AttributeReader& read) {
  return StringSplit{read.String("delimiter", ""), read.Int("maxsplit", -1)};
}

Result<Types> StringSplit::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  std::optional<Shape> pieces = context.input(0).shape;
  if (pieces) pieces->push_back(context.new_symbol());
  return Types{{DType::kString, std::move(pieces)}, {DType::kInt64, context.input(0).shape}};
}

Result<RegexFullMatch> RegexFullMatch::Parse(AttributeReader& read) {
  return RegexFullMatch{read.String("pattern", "")};
}

Result<Types> RegexFullMatch::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  return Single(DType::kBool, context.input(0).shape);
}

Result<Types> Tokenizer::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  std::optional<Shape> tokens = context.input(0).shape;
  if (tokens) tokens->push_back(context.new_symbol());
  return Single(DType::kString, std::move(tokens));
}

Result<StringNormalizer> StringNormalizer::Read(const Node& node) {
  AttributeReader read(node);
  StringNormalizer op{.change = read.Choice<CaseChange>("case_change_action", {"NONE", "LOWER", "UPPER"}),
                      .alphabet = AlphabetOf(read.String("locale", "")),
                      .is_case_sensitive = read.Flag("is_case_sensitive"),
                      .stop_words = read.Strings("stopwords")};
  UF_RETURN_IF_ERROR(read.status());
  return op;
}

Result<Tokenizer> Tokenizer::Parse(AttributeReader& read) {
  Tokenizer op{.separators = read.Strings("separators"),
               .token_pattern = read.String("tokenexp", ""),
               .fewest_characters = read.Count("mincharnum"),
               .marks_ends = read.Flag("mark"),
               .padding = read.String("pad_value")};
  if (!op.separators.empty()) op.token_pattern.clear();
  if (op.separators.empty() && op.token_pattern.empty()) return InvalidModel("it needs separators or a tokenexp");
  // The two spellings of "each character".
  if (op.token_pattern == "." || (op.separators.size() == 1 && op.separators[0].empty())) {
    if (op.fewest_characters > 1) {
      return InvalidModel("mincharnum is {}, but its tokens are single characters", op.fewest_characters);
    }
    op.token_pattern.clear();
    op.separators.clear();
  }
  return op;
}

Result<TfIdf> TfIdf::Read(const Node& node) {
  const Attributes& attributes = node.attributes;
  AttributeReader read(node);
  TfIdf op{.mode = read.Choice<Mode>("mode", {"TF", "IDF", "TFIDF"}),
           .shortest = read.Int("min_gram_length"),
           .longest = read.Int("max_gram_length"),
           .most_skipped = read.Int("max_skip_count"),
           .pool = AttributeTensor(attributes, {"pool_strings", "pool_int64s"})};
  UF_RETURN_IF_ERROR(read.status());
  if (op.shortest < 1 || op.longest < op.shortest || op.most_skipped < 0) {
    return InvalidModel("n-grams of {} to {} items cannot skip {}: lengths must ascend from 1, and skips be 0 or more",
                        op.shortest, op.longest, op.most_skipped);
  }
  UF_RETURN_IF_ERROR(ReadGrams(attributes, op));
  op.longest = std::min(op.longest, op.grams.empty() ? 0 : op.grams.back().length);
  return op;
}

namespace {

constexpr OpDef kOps[] = {
    {.name = "StringConcat", .since_opset = 20, .min_inputs = 2, .max_inputs = 2, .infer = InferStringConcat},
    Define<StringSplit>({.name = "StringSplit", .since_opset = 20, .max_outputs = 2, .traits = kDataDependent}),
    {.name = "StringNormalizer",
     .since_opset = 10,
     .traits = kDataDependent,
     .infer = InferStringNormalizer,
     .read_attributes = HasTables<kNormalizerTables>},
    Define<RegexFullMatch>({.name = "RegexFullMatch", .since_opset = 20}),
    {.name = "TfIdfVectorizer",
     .since_opset = 9,
     .infer = InferTfIdf,
     .read_attributes = HasTables<kTfIdfTables>,
     .flops = FlopsOfTfIdf},
    Define<Tokenizer>({.name = "Tokenizer", .domain = "com.microsoft", .traits = kDataDependent}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
