// ONNX's registry of schemas knows these names too, but takes longer to fill than most models take to load.
// tests/graph/attribute_names_test.cc holds the two together.

#include "graph/ops/attribute_names.h"

#include <algorithm>
#include <climits>
#include <span>
#include <utility>

#include "graph/ops/op.h"

namespace upflow::ops {
namespace {

// Holds until the operator's next row. Rows are sorted, and an operator of ONNX that has none takes no attributes.
struct Row {
  std::string_view op;
  int since_opset;
  std::string_view names;
};

constexpr Row kStandard[] = {
    {"Add", 1, "axis broadcast"},
    {"Add", 7, ""},
    {"AffineGrid", 1, "align_corners"},
    {"And", 1, "axis broadcast"},
    {"And", 7, ""},
    {"ArgMax", 1, "axis keepdims"},
    {"ArgMax", 12, "axis keepdims select_last_index"},
    {"ArgMin", 1, "axis keepdims"},
    {"ArgMin", 12, "axis keepdims select_last_index"},
    {"Attention", 1, "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
    {"Attention", 25,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
     "softmax_precision"},
    {"AveragePool", 1, "auto_pad kernel_shape pads strides"},
    {"AveragePool", 7, "auto_pad count_include_pad kernel_shape pads strides"},
    {"AveragePool", 10, "auto_pad ceil_mode count_include_pad kernel_shape pads strides"},
    {"AveragePool", 19, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"BatchNormalization", 1, "epsilon is_test momentum spatial"},
    {"BatchNormalization", 7, "epsilon momentum spatial"},
    {"BatchNormalization", 9, "epsilon momentum"},
    {"BatchNormalization", 14, "epsilon momentum training_mode"},
    {"Bernoulli", 1, "dtype seed"},
    {"BitCast", 1, "to"},
    {"BitShift", 1, "direction"},
    {"BlackmanWindow", 1, "output_datatype periodic"},
    {"Cast", 1, "to"},
    {"Cast", 19, "saturate to"},
    {"Cast", 24, "round_mode saturate to"},
    {"CastLike", 19, "saturate"},
    {"CastLike", 24, "round_mode saturate"},
    {"CausalConvWithState", 1, "activation"},
    {"Celu", 1, "alpha"},
    {"CenterCropPad", 1, "axes"},
    {"Clip", 1, "max min"},
    {"Clip", 11, ""},
    {"Col2Im", 1, "dilations pads strides"},
    {"Compress", 1, "axis"},
    {"Concat", 1, "axis"},
    {"ConcatFromSequence", 1, "axis new_axis"},
    {"Constant", 1, "value"},
    {"Constant", 11, "sparse_value value"},
    {"Constant", 12, "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", 1, "value"},
    {"Conv", 1, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvInteger", 1, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", 1, "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumProd", 1, "exclusive reverse"},
    {"CumSum", 1, "exclusive reverse"},
    {"DFT", 1, "axis inverse onesided"},
    {"DFT", 20, "inverse onesided"},
    {"DeformConv", 1, "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace", 1, "blocksize"},
    {"DepthToSpace", 11, "blocksize mode"},
    {"DequantizeLinear", 13, "axis"},
    {"DequantizeLinear", 21, "axis block_size"},
    {"DequantizeLinear", 23, "axis block_size output_dtype"},
    {"Div", 1, "axis broadcast"},
    {"Div", 7, ""},
    {"Dropout", 1, "is_test ratio"},
    {"Dropout", 7, "ratio"},
    {"Dropout", 12, "seed"},
    {"Einsum", 1, "equation"},
    {"Elu", 1, "alpha"},
    {"Equal", 1, "axis broadcast"},
    {"Equal", 7, ""},
    {"EyeLike", 1, "dtype k"},
    {"Flatten", 1, "axis"},
    {"GRU", 1, "activation_alpha activation_beta activations clip direction hidden_size output_sequence"},
    {"GRU", 3,
     "activation_alpha activation_beta activations clip direction hidden_size linear_before_reset output_sequence"},
    {"GRU", 7, "activation_alpha activation_beta activations clip direction hidden_size linear_before_reset"},
    {"GRU", 14, "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset"},
    {"Gather", 1, "axis"},
    {"GatherElements", 1, "axis"},
    {"GatherND", 12, "batch_dims"},
    {"Gelu", 1, "approximate"},
    {"Gemm", 1, "alpha beta broadcast transA transB"},
    {"Gemm", 7, "alpha beta transA transB"},
    {"GlobalLpPool", 1, "p"},
    {"Greater", 1, "axis broadcast"},
    {"Greater", 7, ""},
    {"GridSample", 1, "align_corners mode padding_mode"},
    {"GroupNormalization", 1, "epsilon num_groups"},
    {"GroupNormalization", 21, "epsilon num_groups stash_type"},
    {"HammingWindow", 1, "output_datatype periodic"},
    {"HannWindow", 1, "output_datatype periodic"},
    {"HardSigmoid", 1, "alpha beta"},
    {"Hardmax", 1, "axis"},
    {"If", 1, "else_branch then_branch"},
    {"ImageDecoder", 1, "pixel_format"},
    {"InstanceNormalization", 1, "epsilon"},
    {"IsInf", 1, "detect_negative detect_positive"},
    {"LRN", 1, "alpha beta bias size"},
    {"LSTM", 1, "activation_alpha activation_beta activations clip direction hidden_size input_forget output_sequence"},
    {"LSTM", 7, "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"LSTM", 14, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"},
    {"LayerNormalization", 1, "axis epsilon stash_type"},
    {"LeakyRelu", 1, "alpha"},
    {"Less", 1, "axis broadcast"},
    {"Less", 7, ""},
    {"LinearAttention", 1, "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"LogSoftmax", 1, "axis"},
    {"Loop", 1, "body"},
    {"LpNormalization", 1, "axis p"},
    {"LpPool", 1, "auto_pad kernel_shape p pads strides"},
    {"LpPool", 18, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", 1, "auto_pad kernel_shape pads strides"},
    {"MaxPool", 8, "auto_pad kernel_shape pads storage_order strides"},
    {"MaxPool", 10, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxRoiPool", 1, "pooled_shape spatial_scale"},
    {"MaxUnpool", 1, "kernel_shape pads strides"},
    {"MeanVarianceNormalization", 1, "axes"},
    {"MelWeightMatrix", 1, "output_datatype"},
    {"Mod", 1, "fmod"},
    {"Mul", 1, "axis broadcast"},
    {"Mul", 7, ""},
    {"Multinomial", 1, "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss", 1, "ignore_index reduction"},
    {"NonMaxSuppression", 1, "center_point_box"},
    {"OneHot", 1, "axis"},
    {"Optional", 1, "type"},
    {"Or", 1, "axis broadcast"},
    {"Or", 7, ""},
    {"Pad", 1, "mode paddings value"},
    {"Pad", 2, "mode pads value"},
    {"Pad", 11, "mode"},
    {"Pow", 1, "axis broadcast"},
    {"Pow", 7, ""},
    {"QLinearConv", 1, "auto_pad dilations group kernel_shape pads strides"},
    {"QuantizeLinear", 13, "axis"},
    {"QuantizeLinear", 19, "axis saturate"},
    {"QuantizeLinear", 21, "axis block_size output_dtype saturate"},
    {"QuantizeLinear", 23, "axis block_size output_dtype precision saturate"},
    {"RMSNormalization", 1, "axis epsilon stash_type"},
    {"RNN", 1, "activation_alpha activation_beta activations clip direction hidden_size output_sequence"},
    {"RNN", 7, "activation_alpha activation_beta activations clip direction hidden_size"},
    {"RNN", 14, "activation_alpha activation_beta activations clip direction hidden_size layout"},
    {"RandomNormal", 1, "dtype mean scale seed shape"},
    {"RandomNormalLike", 1, "dtype mean scale seed"},
    {"RandomUniform", 1, "dtype high low seed shape"},
    {"RandomUniformLike", 1, "dtype high low seed"},
    {"Range", 27, "stash_type"},
    {"ReduceL1", 1, "axes keepdims"},
    {"ReduceL1", 18, "keepdims noop_with_empty_axes"},
    {"ReduceL2", 1, "axes keepdims"},
    {"ReduceL2", 18, "keepdims noop_with_empty_axes"},
    {"ReduceLogSum", 1, "axes keepdims"},
    {"ReduceLogSum", 18, "keepdims noop_with_empty_axes"},
    {"ReduceLogSumExp", 1, "axes keepdims"},
    {"ReduceLogSumExp", 18, "keepdims noop_with_empty_axes"},
    {"ReduceMax", 1, "axes keepdims"},
    {"ReduceMax", 18, "keepdims noop_with_empty_axes"},
    {"ReduceMean", 1, "axes keepdims"},
    {"ReduceMean", 18, "keepdims noop_with_empty_axes"},
    {"ReduceMin", 1, "axes keepdims"},
    {"ReduceMin", 18, "keepdims noop_with_empty_axes"},
    {"ReduceProd", 1, "axes keepdims"},
    {"ReduceProd", 18, "keepdims noop_with_empty_axes"},
    {"ReduceSum", 1, "axes keepdims"},
    {"ReduceSum", 13, "keepdims noop_with_empty_axes"},
    {"ReduceSumSquare", 1, "axes keepdims"},
    {"ReduceSumSquare", 18, "keepdims noop_with_empty_axes"},
    {"RegexFullMatch", 1, "pattern"},
    {"Reshape", 1, "shape"},
    {"Reshape", 5, ""},
    {"Reshape", 14, "allowzero"},
    {"Resize", 1, "mode"},
    {"Resize", 11,
     "coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value mode nearest_mode"},
    {"Resize", 18,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode"},
    {"ReverseSequence", 1, "batch_axis time_axis"},
    {"RoiAlign", 1, "mode output_height output_width sampling_ratio spatial_scale"},
    {"RoiAlign", 16, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"RotaryEmbedding", 1, "interleaved num_heads rotary_embedding_dim"},
    {"STFT", 1, "onesided"},
    {"Scan", 1, "body directions num_scan_inputs"},
    {"Scan", 9, "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
    {"Scatter", 1, "axis"},
    {"ScatterElements", 1, "axis"},
    {"ScatterElements", 16, "axis reduction"},
    {"ScatterND", 16, "reduction"},
    {"Selu", 1, "alpha gamma"},
    {"SequenceEmpty", 1, "dtype"},
    {"SequenceMap", 1, "body"},
    {"Shape", 15, "end start"},
    {"Shrink", 1, "bias lambd"},
    {"Slice", 1, "axes ends starts"},
    {"Slice", 10, ""},
    {"Softmax", 1, "axis"},
    {"SoftmaxCrossEntropyLoss", 1, "ignore_index reduction"},
    {"SpaceToDepth", 1, "blocksize"},
    {"SpaceToDepth", 28, "blocksize mode"},
    {"Split", 1, "axis split"},
    {"Split", 13, "axis"},
    {"Split", 18, "axis num_outputs"},
    {"SplitToSequence", 1, "axis keepdims"},
    {"Squeeze", 1, "axes"},
    {"Squeeze", 13, ""},
    {"StringNormalizer", 1, "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", 1, "delimiter maxsplit"},
    {"Sub", 1, "axis broadcast"},
    {"Sub", 7, ""},
    {"SwiGLU", 1, "alpha"},
    {"Swish", 1, "alpha"},
    {"TensorScatter", 1, "axis mode"},
    {"TfIdfVectorizer", 1,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings "
     "weights"},
    {"ThresholdedRelu", 1, "alpha"},
    {"TopK", 1, "axis k"},
    {"TopK", 10, "axis"},
    {"TopK", 11, "axis largest sorted"},
    {"Transpose", 1, "perm"},
    {"Trilu", 1, "upper"},
    {"Unique", 1, "axis sorted"},
    {"Unsqueeze", 1, "axes"},
    {"Unsqueeze", 13, ""},
    {"Upsample", 1, "height_scale mode width_scale"},
    {"Upsample", 7, "mode scales"},
    {"Upsample", 9, "mode"},
    {"Xor", 1, "axis broadcast"},
    {"Xor", 7, ""},
};

constexpr Row kMachineLearning[] = {
    {"Binarizer", 1, "threshold"},
    {"CastMap", 1, "cast_to map_form max_map"},
    {"CategoryMapper", 1, "cats_int64s cats_strings default_int64 default_string"},
    {"DictVectorizer", 1, "int64_vocabulary string_vocabulary"},
    {"FeatureVectorizer", 1, "inputdimensions"},
    {"Imputer", 1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"LabelEncoder", 1, "classes_strings default_int64 default_string"},
    {"LabelEncoder", 2,
     "default_float default_int64 default_string keys_floats keys_int64s keys_strings values_floats values_int64s "
     "values_strings"},
    {"LabelEncoder", 4,
     "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings keys_tensor "
     "values_floats values_int64s values_strings values_tensor"},
    {"LinearClassifier", 1, "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"LinearRegressor", 1, "coefficients intercepts post_transform targets"},
    {"Normalizer", 1, "norm"},
    {"OneHotEncoder", 1, "cats_int64s cats_strings zeros"},
    {"SVMClassifier", 1,
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
     "support_vectors vectors_per_class"},
    {"SVMRegressor", 1,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors"},
    {"Scaler", 1, "offset scale"},
    {"TreeEnsemble", 1,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids"
     " nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
     "nodes_truenodeids post_transform tree_roots"},
    {"TreeEnsembleClassifier", 1,
     "base_values class_ids class_nodeids class_treeids class_weights classlabels_int64s classlabels_strings "
     "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
     "nodes_treeids nodes_truenodeids nodes_values post_transform"},
    {"TreeEnsembleClassifier", 3,
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
     "classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids nodes_hitrates "
     "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
     "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform"},
    {"TreeEnsembleRegressor", 1,
     "aggregate_function base_values n_targets nodes_falsenodeids nodes_featureids nodes_hitrates "
     "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
     "post_transform target_ids target_nodeids target_treeids target_weights"},
    {"TreeEnsembleRegressor", 3,
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
     "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids target_nodeids "
     "target_treeids target_weights target_weights_as_tensor"},
    {"ZipMap", 1, "classlabels_int64s classlabels_strings"},
};

// Only those with a shape rule. The others are checked as they are expanded.
constexpr Row kMicrosoft[] = {
    {"CDist", 1, "metric"},
    {"Tokenizer", 1, "mark mincharnum pad_value separators tokenexp"},
};

const Row* FindRow(std::span<const Row> rows, std::string_view op, int opset) {
  const auto key_of = [](const Row& row) { return std::pair(row.op, row.since_opset); };
  const auto later = std::ranges::upper_bound(rows, std::pair(op, opset), {}, key_of);
  return later != rows.begin() && (later - 1)->op == op ? &*(later - 1) : nullptr;
}

bool Lists(std::string_view names, std::string_view name) {
  while (!names.empty()) {
    const std::string_view first = names.substr(0, names.find(' '));
    if (first == name) return true;
    names.remove_prefix(std::min(first.size() + 1, names.size()));
  }
  return false;
}

}  // namespace

Status CheckAttributeName(std::string_view domain, std::string_view op, int opset, std::string_view attribute) {
  // ONNX leaves names with two underscores to tools. The first opsets had a hint on reusing memory.
  if (attribute.starts_with("__") || (attribute == "consumed_inputs" && opset < 6)) return Ok();
  const bool is_onnx = domain.empty() || domain == "ai.onnx.ml";
  const Row* row = nullptr;
  if (is_onnx) row = domain.empty() ? FindRow(kStandard, op, opset) : FindRow(kMachineLearning, op, opset);
  if (domain == "com.microsoft") row = FindRow(kMicrosoft, op, opset);
  if (row == nullptr && (!is_onnx || FindOp(domain, op, INT_MAX) == nullptr)) return Ok();
  const std::string_view names = row != nullptr ? row->names : "";
  if (Lists(names, attribute)) return Ok();
  return InvalidModel("{} has no attribute \"{}\" in opset {}; it has {}{}", op, attribute, opset,
                      names.empty() ? "none" : "these: ", names);
}

}  // namespace upflow::ops
