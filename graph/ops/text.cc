#include "graph/ops/text.h"

#include <algorithm>

#include "graph/ops/attribute_tensor.h"
#include "graph/ops/families.h"
#include "graph/ops/regex.h"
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
  UF_RETURN_IF_ERROR(ChoiceAttribute(context.attributes(), "case_change_action", {"NONE", "LOWER", "UPPER"}).status());
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) {
    if (shape->size() == 2) UF_RETURN_IF_ERROR(RequireShape(context, 0, {1, shape->back()}));
    shape->back() = context.new_symbol();
  }
  return Single(DType::kString, std::move(shape));
}

Result<Types> InferRegexFullMatch(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kStrings));
  UF_ASSIGN_OR_RETURN(const std::string pattern, context.attributes().String("pattern", ""));
  UF_RETURN_IF_ERROR(Regex::Compile(pattern).status());
  return Single(DType::kBool, context.input(0).shape);
}

Result<Types> InferTfIdf(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const TfIdf op, TfIdf::Parse(context.attributes()));
  UF_RETURN_IF_ERROR(RequireDType(context, 0, op.pool.dtype() == DType::kString ? kStrings : kIndices));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) shape->back() = op.columns;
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
    if (columns[index] < 0 || columns[index] > INT32_MAX)
      return InvalidModel("an n-gram cannot have index {}", columns[index]);
    op.grams[index].column = columns[index];
    op.grams[index].weight = weights[index];
    op.columns = std::max(op.columns, columns[index] + 1);
  }
  return Ok();
}

constexpr OpDef kOps[] = {
    {.name = "StringConcat", .since_opset = 20, .min_inputs = 2, .max_inputs = 2, .infer = InferStringConcat},
    {.name = "StringSplit", .since_opset = 20, .max_outputs = 2, .traits = kDataDependent, .infer = InferStringSplit},
    {.name = "StringNormalizer", .since_opset = 10, .traits = kDataDependent, .infer = InferStringNormalizer},
    {.name = "RegexFullMatch", .since_opset = 20, .infer = InferRegexFullMatch},
    {.name = "TfIdfVectorizer", .since_opset = 9, .infer = InferTfIdf},
};

}  // namespace

Result<TfIdf> TfIdf::Parse(const Attributes& attributes) {
  UF_ASSIGN_OR_RETURN(const size_t mode, ChoiceAttribute(attributes, "mode", {"TF", "IDF", "TFIDF"}));
  TfIdf op{.mode = static_cast<Mode>(mode), .pool = AttributeTensor(attributes, {"pool_strings", "pool_int64s"})};
  if (!Contains(kStrings | kIndices, op.pool.dtype())) return InvalidModel("it needs pool_strings or pool_int64s");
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
