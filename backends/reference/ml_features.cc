#include <algorithm>
#include <cmath>
#include <string>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "backends/reference/key_index.h"
#include "graph/ops/ml/ml.h"

namespace upflow::reference {
namespace {

Result<Run> PrepareScaler(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(ops::Scaler op, ops::Scaler::Read(node));
  return [op = std::move(op)](Call& call) {
    Doubles values = ToDoubles(call.input(0));
    for (size_t index = 0; index < values.size(); ++index)
      values[index] = (values[index] - op.offsets[index % op.offsets.size()]) * op.scales[index % op.scales.size()];
    call.StoreOutput(0, values);
    return Ok();
  };
}

void Impute(const ops::Imputer& op, const Tensor& data, const Tensor& out) {
  const bool is_float = IsFloat(data.dtype());
  const int64_t features = op.imputed.count();
  CopyElements(data, 0, out, 0, data.count());
  for (int64_t index = 0, count = data.count(); index < count; ++index) {
    const double value = data.DoubleAt(index);
    if (is_float && (std::isnan(op.missing_float) ? std::isnan(value) : value == op.missing_float)) {
      StoreDouble(out.dtype(), out.mutable_data(), index, op.imputed.DoubleAt(index % features));
    } else if (!is_float && data.IntAt(index) == op.missing_int) {
      StoreInt(out.dtype(), out.mutable_data(), index, op.imputed.IntAt(index % features));
    }
  }
}

Result<Run> PrepareImputer(const Node& node, DType input) {
  UF_ASSIGN_OR_RETURN(ops::Imputer op, ops::Imputer::Read(node, input));
  return [op = std::move(op)](Call& call) {
    Impute(op, call.input(0), call.output(0));
    return Ok();
  };
}

Status Normalizer(const ops::Normalizer& op, Call& call) {
  Doubles values = ToDoubles(call.input(0));
  const size_t features = call.input(0).dims().back();
  for (size_t first = 0; first < values.size(); first += features) {
    const std::span row(&values[first], features);
    double norm = op.norm == ops::Normalizer::Norm::kMax ? std::ranges::max(row) : 0;
    for (const double value : row) {
      if (op.norm == ops::Normalizer::Norm::kL1) norm += std::abs(value);
      if (op.norm == ops::Normalizer::Norm::kL2) norm = std::hypot(norm, value);
    }
    for (double& value : row) value /= norm == 0 ? 1 : norm;
  }
  call.StoreOutput(0, values);
  return Ok();
}

Status Binarizer(const ops::Binarizer& op, Call& call) {
  Doubles values = ToDoubles(call.input(0));
  for (double& value : values) value = value > op.threshold ? 1 : 0;
  call.StoreOutput(0, values);
  return Ok();
}

Result<Run> PrepareOneHotEncoder(const Node& node, DType input) {
  UF_ASSIGN_OR_RETURN(const ops::OneHotEncoder op, ops::OneHotEncoder::Read(node, input));
  return [op, categories = KeyIndex(op.categories, KeyIndex::OfEqualKeys::kLast)](Call& call) {
    Tensor data = call.input(0);
    if (IsFloat(data.dtype())) data = Tensor::FromInts(DType::kInt64, data.dims(), data.ToInts());
    const int64_t width = op.categories.count();
    FillWithZeros(call.output(0));
    for (int64_t index = 0, count = data.count(); index < count; ++index) {
      if (const int64_t category = categories.Find(data, index); category != KeyIndex::kAbsent) {
        call.output(0).mutable_data<float>()[index * width + category] = 1;
      } else if (!op.allows_unknown) {
        const std::string shown = data.dtype() == DType::kString ? std::string(data.data<StringRef>()[index].view())
                                                                 : std::to_string(data.IntAt(index));
        return OutOfRange("element {} is \"{}\", which is none of the {} categories", index, shown, width);
      }
    }
    return Ok();
  };
}

Result<Run> PrepareLabelMap(const Node& node, DType input) {
  using enum KeyIndex::OfEqualKeys;
  UF_ASSIGN_OR_RETURN(const ops::LabelMap map, ops::LabelMap::Read(node, input));
  return [map, keys = KeyIndex(map.keys, map.first_key_wins ? kFirst : kLast)](Call& call) {
    for (int64_t index = 0, count = call.input(0).count(); index < count; ++index) {
      const int64_t key = keys.Find(call.input(0), index);
      const bool is_known = key != KeyIndex::kAbsent;
      CopyElements(is_known ? map.values : map.fallback, is_known ? key : 0, call.output(0), index);
    }
    return Ok();
  };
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
Status FeatureVectorizer(const ops::FeatureVectorizer& op, Call& call) {
  const int64_t rows = call.output(0).dims()[0];
  Doubles result;
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t index = 0; index < op.widths.size(); ++index) {
      const int64_t given = call.input(index).count() / rows;
      for (int64_t k = 0; k < op.widths[index]; ++k)
        result.push_back(k < given ? call.input(index).DoubleAt(row * given + k) : 0);
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"Scaler", PrepareScaler, ops::kMlDomain},
    {"Imputer", PrepareImputer, ops::kMlDomain},
    {"Normalizer", Parsed<Normalizer>, ops::kMlDomain},
    {"Binarizer", Parsed<Binarizer>, ops::kMlDomain},
    {"OneHotEncoder", PrepareOneHotEncoder, ops::kMlDomain},
    {"LabelEncoder", PrepareLabelMap, ops::kMlDomain},
    {"CategoryMapper", PrepareLabelMap, ops::kMlDomain},
    {"ArrayFeatureExtractor", ArrayFeatureExtractor, ops::kMlDomain},
    {"FeatureVectorizer", Parsed<FeatureVectorizer>, ops::kMlDomain},
};

}  // namespace

std::span<const KernelDef> MlFeatureKernels() { return kKernels; }

}  // namespace upflow::reference
