#include <algorithm>
#include <utility>

#include "graph/ops/definition.h"
#include "graph/ops/ml/attribute_tensor.h"
#include "graph/ops/ml/forest.h"
#include "graph/ops/ml/ml.h"

namespace upflow::ops {
namespace {

// A regressor gives scores, and a classifier labels before them.
Result<Types> Predictions(const InferContext& context, int64_t scores) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, 2));
  const Type& data = context.input(0);
  const Dim rows = !data.shape ? context.new_symbol() : data.rank() == 2 ? data[0] : 1;
  Types types = Single(context.node.op == "TreeEnsemble" ? data.dtype : DType::kFloat32, Shape{rows, scores});
  if (context.node.op.ends_with("Classifier")) {
    UF_ASSIGN_OR_RETURN(const ListSummary labels, SummariseClassLabels(context.node));
    types.insert(types.begin(), {labels.dtype, Shape{rows}});
  }
  return types;
}

Result<Types> InferForest(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const int64_t targets, Forest::CountTargets(context.node));
  return Predictions(context, targets);
}

Result<Types> InferLinearRegressor(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const int64_t targets, context.node.attributes.Int("targets", 1));
  return Predictions(context, targets);
}

Result<Types> InferLinearClassifier(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const ListSummary labels, SummariseClassLabels(context.node));
  return Predictions(context, labels.count);
}

Result<Types> InferSvmRegressor(const InferContext& context) { return Predictions(context, 1); }

Result<Types> InferSvmClassifier(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const ListSummary labels, SummariseClassLabels(context.node));
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> counts, context.node.attributes.Ints("vectors_per_class"));
  const bool scores_pairs = std::ranges::any_of(counts, [](int64_t count) { return count != 0; }) &&
                            SummariseAttribute(context.node.attributes, {"prob_a"}).count == 0 && labels.count > 2;
  return Predictions(context, scores_pairs ? labels.count * (labels.count - 1) / 2 : labels.count);
}

Status RequireCount(std::string_view name, size_t found, int64_t needed) {
  return std::cmp_equal(found, needed)
             ? Ok()
             : InvalidModel("attribute \"{}\" has {} entries, but must have {}", name, found, needed);
}

Status ReadSupport(const Node& node, SupportVectorMachine& svm) {
  svm.classes = 1;
  if (node.op == "SVMRegressor") {
    UF_ASSIGN_OR_RETURN(svm.vector_count, node.attributes.Int("n_supports", 0));
    UF_ASSIGN_OR_RETURN(svm.gives_sign, node.attributes.Flag("one_class", false));
    return Ok();
  }
  UF_ASSIGN_OR_RETURN(const Tensor labels, ClassLabels(node));
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> counts, node.attributes.Ints("vectors_per_class"));
  svm.classes = labels.count();
  if (svm.classes < 2) return InvalidModel("it has one class, but needs two or more");
  if (!counts.empty()) UF_RETURN_IF_ERROR(RequireCount("vectors_per_class", counts.size(), svm.classes));
  svm.class_starts.push_back(0);
  for (const int64_t count : counts) {
    if (count < 0 || count > INT32_MAX) return InvalidModel("a class cannot have {} support vectors", count);
    svm.class_starts.push_back(svm.vector_count += count);
  }
  return Ok();
}

constexpr std::string_view kTreeTables[] = {"aggregate_function", "leaf_targetids",
                                            "leaf_weights",       "membership_values",
                                            "n_targets",          "nodes_falseleafs",
                                            "nodes_falsenodeids", "nodes_featureids",
                                            "nodes_hitrates",     "nodes_missing_value_tracks_true",
                                            "nodes_modes",        "nodes_splits",
                                            "nodes_trueleafs",    "nodes_truenodeids",
                                            "post_transform",     "tree_roots"};
constexpr std::string_view kTreeClassifierTables[] = {"base_values",
                                                      "base_values_as_tensor",
                                                      "nodes_falsenodeids",
                                                      "nodes_featureids",
                                                      "nodes_hitrates",
                                                      "nodes_hitrates_as_tensor",
                                                      "nodes_missing_value_tracks_true",
                                                      "nodes_modes",
                                                      "nodes_nodeids",
                                                      "nodes_treeids",
                                                      "nodes_truenodeids",
                                                      "nodes_values",
                                                      "nodes_values_as_tensor",
                                                      "post_transform",
                                                      "class_ids",
                                                      "class_nodeids",
                                                      "class_treeids",
                                                      "class_weights",
                                                      "class_weights_as_tensor",
                                                      "classlabels_int64s",
                                                      "classlabels_strings"};
constexpr std::string_view kTreeRegressorTables[] = {"base_values",
                                                     "base_values_as_tensor",
                                                     "nodes_falsenodeids",
                                                     "nodes_featureids",
                                                     "nodes_hitrates",
                                                     "nodes_hitrates_as_tensor",
                                                     "nodes_missing_value_tracks_true",
                                                     "nodes_modes",
                                                     "nodes_nodeids",
                                                     "nodes_treeids",
                                                     "nodes_truenodeids",
                                                     "nodes_values",
                                                     "nodes_values_as_tensor",
                                                     "post_transform",
                                                     "aggregate_function",
                                                     "n_targets",
                                                     "target_ids",
                                                     "target_nodeids",
                                                     "target_treeids",
                                                     "target_weights",
                                                     "target_weights_as_tensor"};
constexpr std::string_view kLinearClassifierTables[] = {"classlabels_ints", "classlabels_strings", "coefficients",
                                                        "intercepts",       "multi_class",         "post_transform"};
constexpr std::string_view kLinearRegressorTables[] = {"coefficients", "intercepts", "post_transform", "targets"};
constexpr std::string_view kSvmClassifierTables[] = {"classlabels_ints",
                                                     "classlabels_strings",
                                                     "coefficients",
                                                     "kernel_params",
                                                     "kernel_type",
                                                     "post_transform",
                                                     "prob_a",
                                                     "prob_b",
                                                     "rho",
                                                     "support_vectors",
                                                     "vectors_per_class"};
constexpr std::string_view kSvmRegressorTables[] = {"coefficients", "kernel_params",  "kernel_type", "n_supports",
                                                    "one_class",    "post_transform", "rho",         "support_vectors"};

}  // namespace

Result<PairwiseDistances> PairwiseDistances::Parse(AttributeReader& read) {
  return PairwiseDistances{.squared = !read.Choice<bool>("metric", {"sqeuclidean", "euclidean"})};
}

Result<Types> PairwiseDistances::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  for (const size_t input : {0, 1}) UF_RETURN_IF_ERROR(RequireRank(context, input, 2));
  const Type& from = context.input(0);
  const Type& to = context.input(1);
  if (!AllRanked(context)) return Single(from.dtype, UnknownShape(context, 2));
  UF_RETURN_IF_ERROR(context.Unify(from[1], to[1], "the features of the two inputs").status());
  return Single(from.dtype, Shape{from[0], to[0]});
}

Result<PostTransform> ReadPostTransform(const Node& node) {
  if (node.op == "TreeEnsemble") {
    UF_ASSIGN_OR_RETURN(const int64_t number, node.attributes.Int("post_transform", 0));
    if (number < 0 || number > 4) return InvalidModel("post_transform is {}, but must be 0 to 4", number);
    return static_cast<PostTransform>(number);
  }
  AttributeReader read(node);
  const auto transform =
      read.Choice<PostTransform>("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  UF_RETURN_IF_ERROR(read.status());
  return transform;
}

Result<ListSummary> SummariseClassLabels(const Node& node) {
  ListSummary labels =
      SummariseAttribute(node.attributes, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
  if (labels.dtype == DType::kString || labels.dtype == DType::kInt64) return labels;
  return InvalidModel("it must list its class labels, as integers or strings");
}

Result<Tensor> ClassLabels(const Node& node) {
  UF_RETURN_IF_ERROR(SummariseClassLabels(node).status());
  return AttributeTensor(node.attributes, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

Result<LinearModel> LinearModel::Read(const Node& node) {
  LinearModel model;
  UF_ASSIGN_OR_RETURN(model.coefficients, AttributeNumbers(node.attributes, {"coefficients"}));
  UF_ASSIGN_OR_RETURN(model.intercepts, AttributeNumbers(node.attributes, {"intercepts"}));
  int64_t scores = std::ssize(model.intercepts);
  if (node.op == "LinearRegressor") {
    UF_ASSIGN_OR_RETURN(scores, node.attributes.Int("targets", 1));
  } else {
    UF_ASSIGN_OR_RETURN(const ListSummary labels, SummariseClassLabels(node));
    if (scores == 0) scores = labels.count;
    const bool is_one_margin = labels.count == 2 && scores == 1;
    if (labels.count != scores && !is_one_margin) {
      return InvalidModel("it has {} intercepts for {} classes", scores, labels.count);
    }
  }
  if (scores < 1 || model.coefficients.empty() || model.coefficients.size() % scores != 0) {
    return InvalidModel("it has {} coefficients, but needs a row of them for each of {} scores",
                        model.coefficients.size(), scores);
  }
  if (model.intercepts.empty()) model.intercepts.resize(scores);
  UF_RETURN_IF_ERROR(RequireCount("intercepts", model.intercepts.size(), scores));
  return model;
}

Result<SupportVectorMachine> SupportVectorMachine::Read(const Node& node) {
  const Attributes& attributes = node.attributes;
  AttributeReader read(node);
  const auto kernel = read.Choice<Kernel>("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<float> parameters = read.Floats("kernel_params");
  UF_RETURN_IF_ERROR(read.status());
  parameters.resize(3);
  SupportVectorMachine svm{kernel, parameters[0], parameters[1], parameters[2]};
  UF_RETURN_IF_ERROR(ReadSupport(node, svm));
  UF_ASSIGN_OR_RETURN(svm.vectors, AttributeNumbers(attributes, {"support_vectors"}));
  UF_ASSIGN_OR_RETURN(svm.coefficients, AttributeNumbers(attributes, {"coefficients"}));
  UF_ASSIGN_OR_RETURN(svm.rho, AttributeNumbers(attributes, {"rho"}));
  if (svm.vector_count == 0) {
    svm.features = std::ssize(svm.coefficients) / svm.classes;
    UF_RETURN_IF_ERROR(RequireCount("coefficients", svm.coefficients.size(), svm.features * svm.classes));
    // ONNX Runtime and ONNX's evaluator add the first to every class.
    if (!svm.rho.empty()) svm.rho = std::vector(svm.classes, svm.rho[0]);
    UF_RETURN_IF_ERROR(RequireCount("rho", svm.rho.size(), svm.classes));
    return svm;
  }
  UF_RETURN_IF_ERROR(
      RequireCount("coefficients", svm.coefficients.size(), std::max<int64_t>(svm.classes - 1, 1) * svm.vector_count));
  svm.features = std::ssize(svm.vectors) / svm.vector_count;
  UF_RETURN_IF_ERROR(RequireCount("support_vectors", svm.vectors.size(), svm.features * svm.vector_count));
  UF_RETURN_IF_ERROR(RequireCount("rho", svm.rho.size(), std::max<int64_t>(svm.pairs(), 1)));
  UF_ASSIGN_OR_RETURN(svm.platt_a, AttributeNumbers(attributes, {"prob_a"}));
  UF_ASSIGN_OR_RETURN(svm.platt_b, AttributeNumbers(attributes, {"prob_b"}));
  if (!svm.platt_a.empty()) UF_RETURN_IF_ERROR(RequireCount("prob_a", svm.platt_a.size(), svm.pairs()));
  UF_RETURN_IF_ERROR(RequireCount("prob_b", svm.platt_b.size(), std::ssize(svm.platt_a)));
  return svm;
}

namespace {

constexpr OpDef kOps[] = {
    {.name = "TreeEnsemble",
     .domain = kMlDomain,
     .since_opset = 5,
     .infer = InferForest,
     .read_attributes = HasTables<kTreeTables>},
    {.name = "TreeEnsembleClassifier",
     .domain = kMlDomain,
     .max_outputs = 2,
     .infer = InferForest,
     .read_attributes = HasTables<kTreeClassifierTables>},
    {.name = "TreeEnsembleRegressor",
     .domain = kMlDomain,
     .infer = InferForest,
     .read_attributes = HasTables<kTreeRegressorTables>},
    {.name = "LinearClassifier",
     .domain = kMlDomain,
     .max_outputs = 2,
     .infer = InferLinearClassifier,
     .read_attributes = HasTables<kLinearClassifierTables>},
    {.name = "LinearRegressor",
     .domain = kMlDomain,
     .infer = InferLinearRegressor,
     .read_attributes = HasTables<kLinearRegressorTables>},
    {.name = "SVMClassifier",
     .domain = kMlDomain,
     .max_outputs = 2,
     .infer = InferSvmClassifier,
     .read_attributes = HasTables<kSvmClassifierTables>},
    {.name = "SVMRegressor",
     .domain = kMlDomain,
     .infer = InferSvmRegressor,
     .read_attributes = HasTables<kSvmRegressorTables>},
    Define<PairwiseDistances>({.name = "CDist", .domain = "com.microsoft", .min_inputs = 2, .max_inputs = 2}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
