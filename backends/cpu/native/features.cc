// The ai.onnx.ml operators that prepare rows of numbers.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "backends/cpu/native/numbers.h"
#include "graph/ops/ml/ml.h"

namespace upflow::cpu {
namespace {

// Calls map(row of input 0, where its elements start, their number), with the row as its own type.
void ForEachRow(kit::Host host, const Call& call, const auto& map) {
  const int64_t width = call.dims(0).empty() ? 1 : call.dims(0).back();
  VisitFeatures(call.dtype(0), call.Input(0), [&](const auto* data) {
    Shares(host, call.count(0) / width, 3 + 0.4 * width).ForEach([&](Interval rows, uint32_t) {
      for (int64_t row = rows.begin; row < rows.end; ++row) map(data + row * width, row * width, width);
    });
  });
}

// A list with one entry for all features stands for one with an entry for each.
template <class T>
const T* PerFeature(const std::vector<T>& list, int64_t width, T* spare) {
  if (std::ssize(list) == width) return list.data();
  std::fill_n(spare, width, list[0]);
  return spare;
}

class Scaler final : public NativeKernel {
 public:
  Scaler(const kit::KernelSpec& spec, const Codegen& codegen, const ops::Scaler& op)
      : NativeKernel(spec, codegen),
        offsets_(op.offsets.begin(), op.offsets.end()),
        scales_(op.scales.begin(), op.scales.end()) {}

  Result<size_t> Prepare(const Operands& operands) const override {
    return 2 * operands.dims(0).back() * sizeof(float);
  }

  Status Run(const Call& call) const override {
    const int64_t features = call.dims(0).back();
    const float* offsets = PerFeature(offsets_, features, call.workspace<float>());
    const float* scales = PerFeature(scales_, features, call.workspace<float>() + features);
    auto* result = call.Output<float>(0);
    ForEachRow(host(), call, [=]<class T>(const T* row, int64_t first, int64_t width) {
      using Real = std::conditional_t<std::is_same_v<T, float>, float, double>;
      for (int64_t k = 0; k < width; ++k) result[first + k] = (static_cast<Real>(row[k]) - offsets[k]) * scales[k];
    });
    return Ok();
  }

 private:
  std::vector<float> offsets_;
  std::vector<float> scales_;
};

class Imputer final : public NativeKernel {
 public:
  Imputer(const kit::KernelSpec& spec, const Codegen& codegen, ops::Imputer op)
      : NativeKernel(spec, codegen), op_(std::move(op)) {}

  Result<size_t> Prepare(const Operands& operands) const override { return operands.dims(0).back() * sizeof(double); }

  Status Run(const Call& call) const override {
    const DType dtype = call.dtype(0);
    const bool is_per_feature = op_.imputed.count() > 1;
    for (int64_t k = 0; k < call.dims(0).back(); ++k) {
      const int64_t entry = is_per_feature ? k : 0;
      if (IsFloat(dtype)) {
        StoreDouble(dtype, call.workspace<void>(), k, op_.imputed.DoubleAt(entry));
      } else {
        StoreInt(dtype, call.workspace<void>(), k, op_.imputed.IntAt(entry));
      }
    }
    ForEachRow(host(), call, [&]<class T>(const T* row, int64_t first, int64_t width) {
      const T* imputed = call.workspace<T>();
      T* result = call.Output<T>(0) + first;
      const auto replace_if = [&](const auto& is_missing) {
        std::transform(row, row + width, imputed, result, [&](T x, T other) { return is_missing(x) ? other : x; });
      };
      if constexpr (std::is_integral_v<T>) {
        replace_if([missing = op_.missing_int](T x) { return x == missing; });
      } else if (std::isnan(op_.missing_float)) {
        replace_if([](T x) { return std::isnan(x); });
      } else {
        replace_if([missing = op_.missing_float](T x) { return x == missing; });
      }
    });
    return Ok();
  }

 private:
  ops::Imputer op_;
};

class Normalizer final : public NativeKernel {
 public:
  Normalizer(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), norm_(ops::As<ops::Normalizer>(NodeOf(spec)).norm) {}

  Status Run(const Call& call) const override {
    auto* result = call.Output<float>(0);
    ForEachRow(host(), call, [&]<class T>(const T* row, int64_t first, int64_t width) {
      const double norm = NormOf(row, width);
      if (const float narrow = norm == 0 ? 1 : norm; std::is_same_v<T, float> && std::isnormal(narrow)) {
        std::transform(row, row + width, result + first, [=](float x) { return x / narrow; });
      } else {
        std::transform(row, row + width, result + first, [=](double x) { return norm == 0 ? x : x / norm; });
      }
    });
    return Ok();
  }

 private:
  using Norm = ops::Normalizer::Norm;

  // In several partial sums, which a compiler may then keep in vectors.
  static double Sum(const auto* row, int64_t width, const auto& term) {
    constexpr int64_t kSums = 8;
    double sums[kSums] = {};
    const int64_t whole = width - width % kSums;
    for (int64_t first = 0; first < whole; first += kSums) {
      for (int64_t k = 0; k < kSums; ++k) sums[k] += term(row[first + k]);
    }
    for (int64_t k = whole; k < width; ++k) sums[0] += term(row[k]);
    return std::accumulate(sums, sums + kSums, 0.0);
  }

  template <class T>
  double NormOf(const T* row, int64_t width) const {
    if (norm_ == Norm::kMax) return *std::max_element(row, row + width);
    if (norm_ == Norm::kL1) return Sum(row, width, [](double x) { return std::abs(x); });
    const double squares = Sum(row, width, [](double x) { return x * x; });
    // The squares of float64 numbers can overflow or vanish.
    if (std::isnormal(squares) || (squares == 0 && !std::is_same_v<T, double>)) return std::sqrt(squares);
    return std::accumulate(row, row + width, 0.0, [](double norm, double x) { return std::hypot(norm, x); });
  }

  Norm norm_;
};

class Binarizer final : public NativeKernel {
 public:
  Binarizer(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), threshold_(ops::As<ops::Binarizer>(NodeOf(spec)).threshold) {}

  Status Run(const Call& call) const override {
    ForEachRow(host(), call, [&]<class T>(const T* row, int64_t first, int64_t width) {
      const std::conditional_t<std::is_same_v<T, float>, float, double> threshold = threshold_;
      std::transform(row, row + width, call.Output<T>(0) + first, [=](T x) { return x > threshold ? T{1} : T{0}; });
    });
    return Ok();
  }

 private:
  float threshold_;
};

// Each input's rows are cut, or padded with zeros, to the width that the node gives for it.
class FeatureVectorizer final : public NativeKernel {
 public:
  FeatureVectorizer(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), widths_(ops::As<ops::FeatureVectorizer>(NodeOf(spec)).widths) {}

  Status Run(const Call& call) const override {
    const int64_t rows = call.output_dims(0)[0];
    const int64_t stride = call.output_dims(0)[1];
    Shares(host(), rows, 5.0 * widths_.size() + 0.3 * stride).ForEach([&](Interval share, uint32_t) {
      auto* columns = call.Output<float>(0);
      for (size_t input = 0; input < widths_.size(); columns += widths_[input++]) {
        const int64_t given = call.count(input) / rows;
        const int64_t kept = std::min(given, widths_[input]);
        VisitFeatures(call.dtype(input), call.Input(input), [&](const auto* data) {
          for (int64_t row = share.begin; row < share.end; ++row)
            std::fill_n(std::copy_n(data + row * given, kept, columns + row * stride), widths_[input] - kept, 0);
        });
      }
    });
    return Ok();
  }

 private:
  Extents widths_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  for (const ValueId input : planner.node(id).inputs) UF_RETURN_IF_ERROR(RequireFeatureType(planner.type(input).dtype));
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.op == "Scaler") {
    UF_ASSIGN_OR_RETURN(const ops::Scaler op, ops::Scaler::Read(node));
    return std::make_unique<Scaler>(spec, codegen, op);
  }
  if (node.op == "Imputer") {
    UF_ASSIGN_OR_RETURN(ops::Imputer op, ops::Imputer::Read(node, InputTypeOf(spec)));
    return std::make_unique<Imputer>(spec, codegen, std::move(op));
  }
  if (node.op == "Normalizer") return std::make_unique<Normalizer>(spec, codegen);
  if (node.op == "Binarizer") return std::make_unique<Binarizer>(spec, codegen);
  return std::make_unique<FeatureVectorizer>(spec, codegen);
}

}  // namespace

const Family kFeatures = {.name = "features",
                          .ops =
                              "ai.onnx.ml.Binarizer ai.onnx.ml.FeatureVectorizer ai.onnx.ml.Imputer "
                              "ai.onnx.ml.Normalizer ai.onnx.ml.Scaler",
                          .claim = Claim,
                          .make = Make};

}  // namespace upflow::cpu
