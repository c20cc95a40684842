// The ai.onnx.ml operators that prepare features and translate labels.

#include <numeric>

#include "graph/ops/definition.h"
#include "graph/ops/ml/attribute_tensor.h"
#include "graph/ops/ml/ml.h"

namespace upflow::ops {
namespace {

constexpr DTypeSet kLabels = kNumbers | DTypes(DType::kString);

std::string_view ImputedName(DType input) { return IsFloat(input) ? "imputed_value_floats" : "imputed_value_int64s"; }
std::string_view CategoriesName(DType input) { return input == DType::kString ? "cats_strings" : "cats_int64s"; }

// The others translate either way between strings and numbers.
bool ListsKeysAndValues(const Node& node) {
  return node.op == "LabelEncoder" && !node.attributes.Has("classes_strings");
}

// A list with one number for all features, or one for each.
Status RequirePerFeature(const InferContext& context, std::string_view name) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, kAnyRank));
  const auto [dtype, count] = SummariseAttribute(context.node.attributes, {name});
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

Result<Types> InferOneHotEncoder(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kLabels));
  const bool takes_strings = context.input(0).dtype == DType::kString;
  const std::string_view name = CategoriesName(context.input(0).dtype);
  const ListSummary categories = SummariseAttribute(context.node.attributes, {name});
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
  const ListSummary values = SummariseAttribute(context.node.attributes,
                                                {"values_tensor", "values_strings", "values_int64s", "values_floats"});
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

// The scores pass through, with one column for each label. An application makes the maps, from the keys in
// ModelInterface.
Result<Types> InferZipMap(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, DTypes(DType::kFloat32)));
  const int64_t strings = AttributeTensor(context.node.attributes, {"classlabels_strings"}).count();
  const int64_t integers = AttributeTensor(context.node.attributes, {"classlabels_int64s"}).count();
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

constexpr std::string_view kScalerTables[] = {"offset", "scale"};
constexpr std::string_view kImputerTables[] = {"imputed_value_floats", "imputed_value_int64s", "replaced_value_float",
                                               "replaced_value_int64"};
constexpr std::string_view kOneHotEncoderTables[] = {"cats_int64s", "cats_strings", "zeros"};
constexpr std::string_view kLabelEncoderTables[] = {
    "classes_strings", "default_float",  "default_int64", "default_string", "default_tensor",
    "keys_floats",     "keys_int64s",    "keys_strings",  "keys_tensor",    "values_floats",
    "values_int64s",   "values_strings", "values_tensor"};
constexpr std::string_view kCategoryMapperTables[] = {"cats_int64s", "cats_strings", "default_int64", "default_string"};
constexpr std::string_view kZipMapTables[] = {"classlabels_int64s", "classlabels_strings"};

}  // namespace

Result<Normalizer> Normalizer::Parse(AttributeReader& read) {
  return Normalizer{read.Choice<Norm>("norm", {"MAX", "L1", "L2"})};
}

Result<Types> Normalizer::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  return Single(DType::kFloat32, context.input(0).shape);
}

Result<Binarizer> Binarizer::Parse(AttributeReader& read) { return Binarizer{read.Float("threshold", 0.0F)}; }

Result<Types> Binarizer::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  return LikeInput(context);
}

Result<FeatureVectorizer> FeatureVectorizer::Parse(AttributeReader& read) {
  return FeatureVectorizer{read.Ints("inputdimensions")};
}

Result<Types> FeatureVectorizer::Infer(const InferContext& context) const {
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

Result<Scaler> Scaler::Read(const Node& node) {
  Scaler op;
  UF_ASSIGN_OR_RETURN(op.offsets, AttributeNumbers(node.attributes, {"offset"}));
  UF_ASSIGN_OR_RETURN(op.scales, AttributeNumbers(node.attributes, {"scale"}));
  return op;
}

Result<Imputer> Imputer::Read(const Node& node, DType input) {
  Imputer op{.imputed = AttributeTensor(node.attributes, {ImputedName(input)})};
  UF_ASSIGN_OR_RETURN(op.missing_float, node.attributes.Float("replaced_value_float", 0.0F));
  UF_ASSIGN_OR_RETURN(op.missing_int, node.attributes.Int("replaced_value_int64", 0));
  return op;
}

Result<OneHotEncoder> OneHotEncoder::Read(const Node& node, DType input) {
  UF_ASSIGN_OR_RETURN(const bool allows_unknown, node.attributes.Flag("zeros", true));
  return OneHotEncoder{AttributeTensor(node.attributes, {CategoriesName(input)}), allows_unknown};
}

Result<LabelMap> LabelMap::Read(const Node& node, DType input) {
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

namespace {

constexpr OpDef kOps[] = {
    {.name = "Scaler", .domain = kMlDomain, .infer = InferScaler, .read_attributes = HasTables<kScalerTables>},
    {.name = "Imputer", .domain = kMlDomain, .infer = InferImputer, .read_attributes = HasTables<kImputerTables>},
    Define<Normalizer>({.name = "Normalizer", .domain = kMlDomain}),
    Define<Binarizer>({.name = "Binarizer", .domain = kMlDomain}),
    {.name = "OneHotEncoder",
     .domain = kMlDomain,
     .infer = InferOneHotEncoder,
     .read_attributes = HasTables<kOneHotEncoderTables>},
    {.name = "LabelEncoder",
     .domain = kMlDomain,
     .infer = InferLabelMap,
     .read_attributes = HasTables<kLabelEncoderTables>},
    {.name = "CategoryMapper",
     .domain = kMlDomain,
     .infer = InferLabelMap,
     .read_attributes = HasTables<kCategoryMapperTables>},
    {.name = "ArrayFeatureExtractor",
     .domain = kMlDomain,
     .min_inputs = 2,
     .max_inputs = 2,
     .infer = InferArrayFeatureExtractor},
    Define<FeatureVectorizer>({.name = "FeatureVectorizer", .domain = kMlDomain, .max_inputs = kVariadic}),
    {.name = "ZipMap",
     .domain = kMlDomain,
     .traits = kView,
     .infer = InferZipMap,
     .read_attributes = HasTables<kZipMapTables>},
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
