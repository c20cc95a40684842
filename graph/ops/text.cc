#include "graph/ops/text.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/attribute_tensor.h"
#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

constexpr DTypeSet kStrings = DTypes(DType::kString);

Result<Types> InferStringConcat(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kStrings));
  if (!AllRanked(context)) return Single(DType::kString);
  UF_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(*context.input(0).shape, *context.input(1).shape));
  return Single(DType::kString, std::move(shape));
}

Result<Types> InferStringSplit(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  std::optional<Shape> pieces = context.input(0).shape;
  if (pieces) pieces->push_back(context.new_symbol());
  return Types{{DType::kString, std::move(pieces)}, {DType::kInt64, context.input(0).shape}};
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

Result<Types> InferRegexFullMatch(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  return Single(DType::kBool, context.input(0).shape);
}

Result<Types> InferTokenizer(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  std::optional<Shape> tokens = context.input(0).shape;
  if (tokens) tokens->push_back(context.new_symbol());
  return Single(DType::kString, std::move(tokens));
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
  const DType pool = SummariseAttribute(context.attributes(), {"pool_strings", "pool_int64s"}).dtype;
  if (!Contains(kStrings | kIndices, pool)) return InvalidModel("it needs pool_strings or pool_int64s");
  UF_RETURN_IF_ERROR(RequireDType(context, 0, pool == DType::kString ? kStrings : kIndices));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  UF_ASSIGN_OR_RETURN(const int64_t columns, CountColumns(context.attributes()));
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

constexpr OpDef kOps[] = {
    {.name = "StringConcat", .since_opset = 20, .min_inputs = 2, .max_inputs = 2, .infer = InferStringConcat},
    {.name = "StringSplit", .since_opset = 20, .max_outputs = 2, .traits = kDataDependent, .infer = InferStringSplit},
    {.name = "StringNormalizer", .since_opset = 10, .traits = kDataDependent, .infer = InferStringNormalizer},
    {.name = "RegexFullMatch", .since_opset = 20, .infer = InferRegexFullMatch},
    {.name = "TfIdfVectorizer", .since_opset = 9, .infer = InferTfIdf},
    {.name = "Tokenizer", .domain = "com.microsoft", .traits = kDataDependent, .infer = InferTokenizer},
};

}  // namespace

Result<StringNormalizer> StringNormalizer::Parse(const Node& node) {
  UF_ASSIGN_OR_RETURN(const size_t change,
                      ChoiceAttribute(node.attributes, "case_change_action", {"NONE", "LOWER", "UPPER"}));
  UF_ASSIGN_OR_RETURN(const std::string locale, node.attributes.String("locale", ""));
  StringNormalizer op{.change = static_cast<CaseChange>(change), .alphabet = AlphabetOf(locale)};
  UF_ASSIGN_OR_RETURN(op.is_case_sensitive, node.attributes.Flag("is_case_sensitive", false));
  UF_ASSIGN_OR_RETURN(op.stop_words, node.attributes.Strings("stopwords"));
  return op;
}

Result<RegexFullMatch> RegexFullMatch::Parse(const Node& node) {
  UF_ASSIGN_OR_RETURN(std::string pattern, node.attributes.String("pattern", ""));
  return RegexFullMatch{std::move(pattern)};
}

Result<Tokenizer> Tokenizer::Parse(const Node& node) {
  const Attributes& attributes = node.attributes;
  Tokenizer op{};
  UF_ASSIGN_OR_RETURN(op.marks_ends, attributes.Flag("mark", false));
  UF_ASSIGN_OR_RETURN(op.padding, attributes.String("pad_value"));
  UF_ASSIGN_OR_RETURN(op.fewest_characters, attributes.Int("mincharnum"));
  if (op.fewest_characters < 1) return InvalidModel("mincharnum is {}, but must be positive", op.fewest_characters);
  UF_ASSIGN_OR_RETURN(op.separators, attributes.Strings("separators"));
  if (op.separators.empty()) {
    UF_ASSIGN_OR_RETURN(op.token_pattern, attributes.String("tokenexp", ""));
    if (op.token_pattern.empty()) return InvalidModel("it needs separators or a tokenexp");
  }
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

Result<TfIdf> TfIdf::Parse(const Node& node) {
  const Attributes& attributes = node.attributes;
  UF_ASSIGN_OR_RETURN(const size_t mode, ChoiceAttribute(attributes, "mode", {"TF", "IDF", "TFIDF"}));
  TfIdf op{.mode = static_cast<Mode>(mode), .pool = AttributeTensor(attributes, {"pool_strings", "pool_int64s"})};
  UF_ASSIGN_OR_RETURN(op.shortest, attributes.Int("min_gram_length"));
  UF_ASSIGN_OR_RETURN(op.longest, attributes.Int("max_gram_length"));
  UF_ASSIGN_OR_RETURN(op.most_skipped, attributes.Int("max_skip_count"));
  if (op.shortest < 1 || op.longest < op.shortest || op.most_skipped < 0) {
    return InvalidModel("n-grams of {} to {} items cannot skip {}: lengths must ascend from 1, and skips be 0 or more",
                        op.shortest, op.longest, op.most_skipped);
  }
  UF_RETURN_IF_ERROR(ReadGrams(attributes, op));
  op.longest = std::min(op.longest, op.grams.empty() ? 0 : op.grams.back().length);
  return op;
}

std::span<const OpDef> TextOps() { return kOps; }

}  // namespace upflow::ops
