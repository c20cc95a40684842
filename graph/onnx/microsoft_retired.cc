// Experimental operators that ONNX dropped, or changed, by opset 10. ONNX Runtime keeps them for the models of that
// time.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

void TranslateAffine(BodyWriter& b) {
  const Expr scaled = Times(b, Widened(b, b.Input(0)), b.read().Float("alpha", 1));
  OutputLikeInput(b, b.Op("Add", {scaled, b.Real(b.read().Float("beta", 0), b.dtype(scaled))}));
}

void TranslateScale(BodyWriter& b) { b.Output(0, Times(b, b.Input(0), b.read().Float("scale", 1))); }

void TranslateImageScaler(BodyWriter& b) {
  const Expr scaled = Times(b, Widened(b, b.Input(0)), b.read().Float("scale", 1));
  const std::vector<float> given = b.read().Floats("bias");
  const Tensor bias =
      Tensor::FromDoubles(DType::kFloat32, {std::ssize(given), 1, 1}, std::vector<double>(given.begin(), given.end()));
  OutputLikeInput(b, given.empty() ? scaled : b.Op("Add", {scaled, b.Cast(b.Constant(bias), b.dtype(scaled))}));
}

// "border" is left, top, right and bottom. A "scale", which is a height and a width, overrides the last two.
void TranslateCrop(BodyWriter& b) {
  const std::vector<int64_t> border = b.read().Ints("border");
  const std::vector<int64_t> size = b.read().Ints("scale");
  const auto is_length = [](int64_t each) { return each >= 0 && each <= INT32_MAX; };
  if (border.size() != 4 || (!size.empty() && size.size() != 2) || !std::ranges::all_of(border, is_length) ||
      !std::ranges::all_of(size, is_length)) {
    return b.Fail(
        InvalidModel("border is [{}] and scale [{}], but they must be 4 and 2 lengths", Joined(border), Joined(size)));
  }
  const Expr x = b.Input(0);
  if (size.empty()) {
    return b.Output(0, b.Op("Pad", {x, b.Ints({0, 0, -border[1], -border[0], 0, 0, -border[3], -border[2]})}));
  }
  const Expr ends = b.Ints({border[1] + size[0], border[0] + size[1]});
  const Expr window = b.Op("Slice", {x, b.Ints({border[1], border[0]}), ends, b.Ints({2, 3})});
  // This fails if the image was too small, where Slice would only clip.
  b.Output(0, b.Reshape(window, {0, 0, size[0], size[1]}));
}

void TranslateDynamicSlice(BodyWriter& b) {
  b.Output(0, b.Op("Slice", {b.Input(0), b.Input(1), b.Input(2), b.OptionalInput(3)}));
}

// alpha * op(beta * x)
void OutputScaled(BodyWriter& b, std::string_view op) {
  const Expr inner = b.Op(op, {Times(b, Widened(b, b.Input(0)), b.read().Float("beta"))});
  OutputLikeInput(b, Times(b, inner, b.read().Float("alpha")));
}

void TranslateParametricSoftplus(BodyWriter& b) { OutputScaled(b, "Softplus"); }

void TranslateScaledTanh(BodyWriter& b) { OutputScaled(b, "Tanh"); }

void TranslateThresholdedRelu(BodyWriter& b) {
  b.Output(0, b.Op("ThresholdedRelu", {b.Input(0)}, b.PassOn({"alpha"})));
}

void TranslateMeanVarianceNormalization(BodyWriter& b) {
  const auto axes = b.read().Flag("across_channels") ? std::vector<int64_t>{0, 1, 2, 3} : std::vector<int64_t>{0, 2, 3};
  const Expr x = b.Input(0);
  b.Output(0, b.read().Flag("normalize_variance", true) ? b.Op("MeanVarianceNormalization", {x}, {{"axes", axes}})
                                                        : b.Op("Sub", {x, b.Op("ReduceMean", {x, b.Ints(axes)})}));
}

constexpr Translation kOps[] = {
    {"Affine", TranslateAffine, ""},
    {"Crop", TranslateCrop, ""},
    {"DynamicSlice", TranslateDynamicSlice, ""},
    {"ImageScaler", TranslateImageScaler, ""},
    {.name = "MeanVarianceNormalization",
     .translate = TranslateMeanVarianceNormalization,
     .domain = "",
     .last_opset = 8},
    {"ParametricSoftplus", TranslateParametricSoftplus, ""},
    {"Scale", TranslateScale, ""},
    {"ScaledTanh", TranslateScaledTanh, ""},
    {.name = "ThresholdedRelu", .translate = TranslateThresholdedRelu, .domain = "", .last_opset = 9},
};

}  // namespace

std::span<const Translation> RetiredTranslations() { return kOps; }

}  // namespace upflow::onnx
