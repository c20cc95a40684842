// The ai.onnx.ml operators that prepare features and translate labels.

#include <numeric>

#include "graph/ops/attribute_tensor.h"
#include "graph/ops/families.h"
#include "graph/ops/ml.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

constexpr DTypeSet kLabels = kNumbers | DTypes(DType::kString);

std::string_view ImputedName(DType input) { return IsFloat(input) ? "imputed_value_floats" : "imputed_value_int64s"; }
std::string_view CategoriesName(DType input) { return input == DType::kString ? "cats_strings" : "cats_int64s"; }

// The others translate either way between strings and numbers.
bool ListsKeysAndValues(const Node& node) { return node.op == "LabelEncoder" && node.opset >= 2; }

// A list with one number for all features, or one for each.
Status RequirePerFeature(const InferContext& context, std::string_view name) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, kAnyRank));
  const auto [dtype, count] = SummariseAttribute(context.attributes(), {name});
  if (!Contains(kReals, dtype)) return InvalidModel("attribute \"{}\" must list real numbers", name);
  if (count == 1 || !context.input(0).shape) return Ok();
  return context
      .Unify(context.input(0).shape->back(), count, fmt::format("the features and the entries of \"{}\"", name))
      .status();
}

Result<Types> InferScaler(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequirePerFeature(context, "offset"));
  UF_RETURN_IF_ERROR(RequirePerFeature(context, "scale"));
  return Single(DType::kFloat32, context.input(0).shape);
}

Result<Types> InferImputer(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequirePerFeature(context, ImputedName(context.input(0).dtype)));
  return LikeInput(context);
}

Result<Types> InferNormalizer(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  UF_RETURN_IF_ERROR(ChoiceAttribute(context.attributes(), "norm", {"MAX", "L1", "L2"}).status());
  return Single(DType::kFloat32, context.input(0).shape);
}

Result<Types> InferBinarizer(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  return LikeInput(context);
}

Result<Types> InferOneHotEncoder(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kLabels));
  const bool takes_strings = context.input(0).dtype == DType::kString;
  const std::string_view name = CategoriesName(context.input(0).dtype);
  const ListSummary categories = SummariseAttribute(context.attributes(), {name});
  if (categories.dtype != (takes_strings ? DType::kString : DType::kInt64)) {
    return InvalidModel("input 0 is {}, so \"{}\" must list the categories", context.input(0), name);
  }
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) shape->emplace_back(categories.count);
  return Single(DType::kFloat32, std::move(shape));
}

Result<Types> InferLabelMap(const InferContext& context) {
  const Type& input = context.input(0);
  if (!ListsKeysAndValues(context.node)) {
    return Single(input.dtype == DType::kString ? DType::kInt64 : DType::kString, input.shape);
  }
  const ListSummary values =
      SummariseAttribute(context.attributes(), {"values_tensor", "values_strings", "values_int64s", "values_floats"});
  if (!Contains(kLabels, values.dtype)) return InvalidModel("it must list its values, as numbers or strings");
  return Single(values.dtype, input.shape);
}

Result<Types> InferArrayFeatureExtractor(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, kAnyRank));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  std::optional<Shape> shape = context.input(0).shape;
  if (shape) {
    shape->back() = context.input(1).shape ? ProductOf(*context.input(1).shape) : context.new_symbol();
    if (shape->size() == 1) shape->insert(shape->begin(), 1);
  }
  return Single(context.input(0).dtype, std::move(shape));
}

Result<Types> InferFeatureVectorizer(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const Extents widths, context.attributes().Ints("inputdimensions"));
  if (widths.size() != context.input_count()) {
    return InvalidModel("inputdimensions has {} entries for {} inputs", widths.size(), context.input_count());
  }
  Dim rows = context.new_symbol();
  Dim columns = 0;
  for (size_t index = 0; index < widths.size(); ++index) {
    UF_RETURN_IF_ERROR(RequireDType(context, index, kNumbers));
    UF_RETURN_IF_ERROR(RequireRank(context, index, 1, kAnyRank));
    if (widths[index] < 0 || widths[index] > INT32_MAX)
      return InvalidModel("an input cannot have {} features", widths[index]);
    columns = columns + widths[index];
    const Type& input = context.input(index);
    if (!input.shape) continue;
    const Dim its_rows = input.rank() == 1 ? 1 : input[0];
    UF_ASSIGN_OR_RETURN(rows, context.Unify(its_rows, index == 0 ? its_rows : rows, "the rows of the inputs"));
  }
  return Single(DType::kFloat32, Shape{rows, columns});
}

// The scores pass through, with one column for each label. A host makes the maps, from the keys in ModelInterface.
Result<Types> InferZipMap(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, DTypes(DType::kFloat32)));
  const int64_t strings = AttributeTensor(context.attributes(), {"classlabels_strings"}).count();
  const int64_t integers = AttributeTensor(context.attributes(), {"classlabels_int64s"}).count();
  if ((strings == 0) == (integers == 0)) return InvalidModel("it needs classlabels_strings or classlabels_int64s");
  const Type& scores = context.input(0);
  if (scores.shape) {
    if (scores.rank() != 1 && scores.rank() != 2)
      return InvalidModel("its input is {}, but must have rank 1 or 2", scores);
    UF_RETURN_IF_ERROR(context.Unify(scores.shape->back(), strings + integers, "its scores and labels").status());
  }
  return LikeInput(context);
}

Tensor DefaultLabel(const Attributes& attributes, DType dtype) {
  const std::string_view name = dtype == DType::kString ? "default_string"
                                : IsFloat(dtype)        ? "default_float"
                                                        : "default_int64";
  if (Tensor given = AttributeTensor(attributes, {"default_tensor"}); given.count() != 0) return given;
  if (Tensor given = AttributeTensor(attributes, {name}); given.dtype() == dtype) return given;
  if (dtype == DType::kString) return Tensor::FromStrings({1}, {"_Unused"});
  return Tensor::FromDoubles(dtype, {1}, std::vector{IsFloat(dtype) ? -0.0 : -1.0});
}

constexpr OpDef kOps[] = {
    {.name = "Scaler", .domain = kMlDomain, .infer = InferScaler},
    {.name = "Imputer", .domain = kMlDomain, .infer = InferImputer},
    {.name = "Normalizer", .domain = kMlDomain, .infer = InferNormalizer},
    {.name = "Binarizer", .domain = kMlDomain, .infer = InferBinarizer},
    {.name = "OneHotEncoder", .domain = kMlDomain, .infer = InferOneHotEncoder},
    {.name = "LabelEncoder", .domain = kMlDomain, .infer = InferLabelMap},
    {.name = "CategoryMapper", .domain = kMlDomain, .infer = InferLabelMap},
    {.name = "ArrayFeatureExtractor",
     .domain = kMlDomain,
     .min_inputs = 2,
     .max_inputs = 2,
     .infer = InferArrayFeatureExtractor},
    {.name = "FeatureVectorizer", .domain = kMlDomain, .max_inputs = kVariadic, .infer = InferFeatureVectorizer},
    {.name = "ZipMap", .domain = kMlDomain, .traits = kView, .infer = InferZipMap},
};

}  // namespace

Result<Scaler> Scaler::Parse(const Node& node) {
  Scaler op;
  UF_ASSIGN_OR_RETURN(op.offsets, AttributeNumbers(node.attributes, {"offset"}));
  UF_ASSIGN_OR_RETURN(op.scales, AttributeNumbers(node.attributes, {"scale"}));
  return op;
}

Result<Imputer> Imputer::Parse(const Node& node, DType input) {
  Imputer op{.imputed = AttributeTensor(node.attributes, {ImputedName(input)})};
  UF_ASSIGN_OR_RETURN(op.missing_float, node.attributes.Float("replaced_value_float", 0.0F));
  UF_ASSIGN_OR_RETURN(op.missing_int, node.attributes.Int("replaced_value_int64", 0));
  return op;
}

Result<OneHotEncoder> OneHotEncoder::Parse(const Node& node, DType input) {
  UF_ASSIGN_OR_RETURN(const bool allows_unknown, node.attributes.Flag("zeros", true));
  return OneHotEncoder{AttributeTensor(node.attributes, {CategoriesName(input)}), allows_unknown};
}

Result<LabelMap> LabelMap::Parse(const Node& node, DType input) {
  const Attributes& attributes = node.attributes;
  LabelMap map{.first_key_wins = ListsKeysAndValues(node)};
  if (ListsKeysAndValues(node)) {
    map.keys = AttributeTensor(attributes, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"});
    map.values = AttributeTensor(attributes, {"values_tensor", "values_strings", "values_int64s", "values_floats"});
  } else {
    // The first LabelEncoder numbers its strings by their positions.
    map.keys = AttributeTensor(attributes, {"cats_strings", "classes_strings"});
    std::vector<int64_t> positions(map.keys.count());
    std::iota(positions.begin(), positions.end(), 0);
    map.values = node.op == "LabelEncoder" ? Tensor::FromInts(DType::kInt64, map.keys.dims(), positions)
                                           : AttributeTensor(attributes, {"cats_int64s"});
    if (map.keys.dtype() != DType::kString || map.values.dtype() != DType::kInt64) {
      return InvalidModel("it must list its labels, as strings, and their numbers, as integers");
    }
    if (input != DType::kString) std::swap(map.keys, map.values);
  }
  if (map.keys.count() != map.values.count() || !Contains(kLabels, map.keys.dtype()) ||
      !Contains(kLabels, map.values.dtype())) {
    return InvalidModel("it has {} keys and {} values, but needs one or more pairs of numbers or strings",
                        map.keys.count(), map.values.count());
  }
  if (map.keys.dtype() != input) return InvalidModel("input 0 is {}, but the keys are {}", input, map.keys.dtype());
  map.fallback = DefaultLabel(attributes, map.values.dtype());
  if (map.fallback.dtype() != map.values.dtype() || map.fallback.count() != 1) {
    return InvalidModel("default_tensor is {}, but must be one {}", TypeOf(map.fallback), map.values.dtype());
  }
  return map;
}

std::span<const OpDef> MlFeatureOps() { return kOps; }

}  // namespace upflow::ops
