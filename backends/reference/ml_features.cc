#include <algorithm>
#include <cmath>
#include <map>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "graph/ops/attribute_tensor.h"
#include "graph/ops/ml.h"

namespace upflow::reference {
namespace {

Status Scaler(Call& call) {
  UF_ASSIGN_OR_RETURN(const Doubles offsets, ops::AttributeNumbers(call.attributes(), {"offset"}));
  UF_ASSIGN_OR_RETURN(const Doubles scales, ops::AttributeNumbers(call.attributes(), {"scale"}));
  Doubles values = ToDoubles(call.input(0));
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = (values[index] - offsets[index % offsets.size()]) * scales[index % scales.size()];
  call.StoreOutput(0, values);
  return Ok();
}

Status Imputer(Call& call) {
  const Tensor& data = call.input(0);
  const Tensor& out = call.output(0);
  const bool is_float = IsFloat(data.dtype());
  const Tensor imputed =
      ops::AttributeTensor(call.attributes(), {is_float ? "imputed_value_floats" : "imputed_value_int64s"});
  UF_ASSIGN_OR_RETURN(const float missing_float, call.attributes().Float("replaced_value_float", 0.0F));
  UF_ASSIGN_OR_RETURN(const int64_t missing_int, call.attributes().Int("replaced_value_int64", 0));
  CopyElements(data, 0, out, 0, data.count());
  for (int64_t index = 0; index < data.count(); ++index) {
    const double value = data.DoubleAt(index);
    if (is_float && (std::isnan(missing_float) ? std::isnan(value) : value == missing_float)) {
      StoreDouble(out.dtype(), out.mutable_data(), index, imputed.DoubleAt(index % imputed.count()));
    } else if (!is_float && data.IntAt(index) == missing_int) {
      StoreInt(out.dtype(), out.mutable_data(), index, imputed.IntAt(index % imputed.count()));
    }
  }
  return Ok();
}

Status Normalizer(Call& call) {
  UF_ASSIGN_OR_RETURN(const std::string kind, call.attributes().String("norm", "MAX"));
  Doubles values = ToDoubles(call.input(0));
  const size_t features = call.input(0).dims().back();
  for (size_t first = 0; first < values.size(); first += features) {
    const std::span row(&values[first], features);
    double norm = kind == "MAX" ? std::ranges::max(row) : 0;
    for (const double value : row) {
      if (kind == "L1") norm += std::abs(value);
      if (kind == "L2") norm = std::hypot(norm, value);
    }
    for (double& value : row) value /= norm == 0 ? 1 : norm;
  }
  call.StoreOutput(0, values);
  return Ok();
}

Status Binarizer(Call& call) {
  UF_ASSIGN_OR_RETURN(const float threshold, call.attributes().Float("threshold", 0.0F));
  Doubles values = ToDoubles(call.input(0));
  for (double& value : values) value = value > threshold ? 1 : 0;
  call.StoreOutput(0, values);
  return Ok();
}

// For each element of `data`, the last position of an equal key, or -1.
Ints Find(const Tensor& data, const Tensor& keys) {
  std::map<std::string, int64_t> positions;
  for (int64_t index = 0; index < keys.count(); ++index) positions[ops::KeyAt(keys, index)] = index;
  Ints result(data.count(), -1);
  for (int64_t index = 0; index < data.count(); ++index) {
    if (const auto found = positions.find(ops::KeyAt(data, index)); found != positions.end())
      result[index] = found->second;
  }
  return result;
}

Status OneHotEncoder(Call& call) {
  UF_ASSIGN_OR_RETURN(const bool allows_unknown, call.attributes().Flag("zeros", true));
  Tensor data = call.input(0);
  if (IsFloat(data.dtype())) data = Tensor::FromInts(DType::kInt64, data.dims(), data.ToInts());
  const Tensor categories =
      ops::AttributeTensor(call.attributes(), {data.dtype() == DType::kString ? "cats_strings" : "cats_int64s"});
  const Ints positions = Find(data, categories);
  Doubles result(call.output(0).count());
  for (int64_t index = 0; index < data.count(); ++index) {
    if (positions[index] >= 0) {
      result[index * categories.count() + positions[index]] = 1;
    } else if (!allows_unknown) {
      return OutOfRange("element {} is \"{}\", which is none of the {} categories", index, ops::KeyAt(data, index),
                        categories.count());
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

Status LabelMap(Call& call) {
  UF_ASSIGN_OR_RETURN(const ops::LabelMap map, ops::LabelMap::Parse(call.node(), call.input(0).dtype()));
  FillWith(map.fallback, call.output(0));
  GatherElements(map.values, Find(call.input(0), map.keys), call.output(0));
  call.KeepStringsOf(0);
  return Ok();
}

Status ArrayFeatureExtractor(Call& call) {
  const Tensor& data = call.input(0);
  const Tensor& indices = call.input(1);
  for (int64_t at = 0; at < call.output(0).count(); ++at) {
    UF_ASSIGN_OR_RETURN(const int64_t feature, CheckedIndex(indices, at % indices.count(), data, data.rank() - 1));
    CopyElements(data, at / indices.count() * data.dims().back() + feature, call.output(0), at);
  }
  return Ok();
}

// Each input's rows are cut, or padded with zeros, to the width that the node gives for it.
Status FeatureVectorizer(Call& call) {
  UF_ASSIGN_OR_RETURN(const Extents widths, call.attributes().Ints("inputdimensions"));
  const int64_t rows = call.output(0).dims()[0];
  Doubles result;
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t index = 0; index < widths.size(); ++index) {
      const int64_t given = call.input(index).count() / rows;
      for (int64_t k = 0; k < widths[index]; ++k)
        result.push_back(k < given ? call.input(index).DoubleAt(row * given + k) : 0);
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"Scaler", Scaler, ops::kMlDomain},
    {"Imputer", Imputer, ops::kMlDomain},
    {"Normalizer", Normalizer, ops::kMlDomain},
    {"Binarizer", Binarizer, ops::kMlDomain},
    {"OneHotEncoder", OneHotEncoder, ops::kMlDomain},
    {"LabelEncoder", LabelMap, ops::kMlDomain},
    {"CategoryMapper", LabelMap, ops::kMlDomain},
    {"ArrayFeatureExtractor", ArrayFeatureExtractor, ops::kMlDomain},
    {"FeatureVectorizer", FeatureVectorizer, ops::kMlDomain},
};

}  // namespace

std::span<const KernelDef> MlFeatureKernels() { return kKernels; }

}  // namespace upflow::reference
