// ONNX Runtime's operators on images, most of which its optimiser writes for diffusion models.

#include <string>
#include <utility>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

Expr ChannelsFirst(BodyWriter& b, Expr x) { return b.Transpose(x, {0, 3, 1, 2}); }
Expr ChannelsLast(BodyWriter& b, Expr x) { return b.Transpose(x, {0, 2, 3, 1}); }

// The weights have their channels last too.
void TranslateNhwcConv(BodyWriter& b) {
  b.Output(
      0, ChannelsLast(b, b.Op("Conv", {ChannelsFirst(b, b.Input(0)), ChannelsFirst(b, b.Input(1)), b.OptionalInput(2)},
                              b.PassOn({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}))));
}

// `x` is widened.
void OutputGroupNorm(BodyWriter& b, Expr x) {
  const bool channels_last = b.read().Flag("channels_last", true);
  Expr y =
      b.Op("GroupNormalization",
           {channels_last ? ChannelsFirst(b, x) : x, b.Cast(b.Input(1), b.dtype(x)), b.Cast(b.Input(2), b.dtype(x))},
           {{"epsilon", b.read().Float("epsilon", 1e-5F)}, {"num_groups", b.read().Count("groups")}});
  if (b.read().Flag("activation")) y = b.Op("Mul", {y, b.Op("Sigmoid", {y})});
  OutputLikeInput(b, channels_last ? ChannelsLast(b, y) : y);
}

void TranslateGroupNorm(BodyWriter& b) { OutputGroupNorm(b, Widened(b, b.Input(0))); }

// The skip may have one number for each item and channel.
void TranslateSkipGroupNorm(BodyWriter& b) {
  const bool channels_last = b.read().Flag("channels_last", true);
  Expr skip = Widened(b, b.Input(3));
  if (b.RankOf(skip) == 2) skip = b.Op("Unsqueeze", {skip, b.Ints(channels_last ? Extents{1, 2} : Extents{2, 3})});
  const Expr bias = b.has_input(4) ? AlongAxis(b, Widened(b, b.Input(4)), channels_last ? 3 : 1, 4) : Expr();
  const Expr sum = b.AddIfPresent(b.Op("Add", {Widened(b, b.Input(0)), skip}), bias);
  b.Output(1, b.Cast(sum, b.dtype(b.Input(0))));
  OutputGroupNorm(b, sum);
}

Expr Biased(BodyWriter& b) { return b.Op("Add", {Widened(b, b.Input(0)), Widened(b, b.Input(1))}); }

void TranslateBiasAdd(BodyWriter& b) { OutputLikeInput(b, b.Op("Add", {Biased(b), Widened(b, b.Input(2))})); }

void TranslateBiasSplitGelu(BodyWriter& b) {
  const std::vector<Expr> halves = b.OpWithOutputs("Split", {Biased(b)}, 2, {{"axis", -1}, {"num_outputs", 2}});
  OutputLikeInput(b, b.Op("Mul", {halves[0], b.Op("Gelu", {halves[1]})}));
}

void TranslateGridSample(BodyWriter& b) {
  b.Output(0, b.Op("GridSample", {b.Input(0), b.Input(1)}, b.PassOn({"align_corners", "mode", "padding_mode"})));
}

// Its pads crop the result.
void TranslateConvTransposeWithDynamicPads(BodyWriter& b) {
  const Expr whole = b.Op("ConvTranspose", {b.Input(0), b.Input(1), b.OptionalInput(3)},
                          b.PassOn({"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "strides"}));
  const Expr pads = b.OptionalInput(2);
  if (!pads || b.read().String("auto_pad", "NOTSET") != "NOTSET") return b.Output(0, whole);
  b.Output(0, b.Op("Pad", {whole, b.Op("Neg", {pads}), {}, b.Ints(ops::AxesBetween(2, b.RankOf(whole)))}));
}

// Where the samples of each region lie along axis 0 or 1 of an image. Each is [regions, samples].
struct Samples {
  Expr is_inside;
  Expr position;  // 0 outside.
};

Samples SamplesOfCrops(BodyWriter& b, int64_t axis) {
  const Expr last_pixel = b.Cast(Plus(b, b.Extent(b.Input(0), 2 + axis), -1), DType::kFloat32);
  const auto corner = [&](int64_t column) { return b.Slice(b.Input(1), 1, b.Ints({column}), b.Ints({column + 1})); };
  const Expr count = b.Cast(b.Pick(b.Input(3), 0, axis), DType::kInt64);
  const Expr steps = b.Cast(UpTo(b, count), DType::kFloat32);
  const Expr last_step = b.Cast(Plus(b, count, -1), DType::kFloat32);
  const Expr begin = b.Op("Mul", {corner(axis), last_pixel});
  const Expr end = b.Op("Mul", {corner(axis + 2), last_pixel});
  const Expr stride =
      b.Op("Div", {b.Op("Mul", {b.Op("Sub", {corner(axis + 2), corner(axis)}), last_pixel}), last_step});
  // The last is exact, so that it stays inside. A lone one is in the middle.
  const Expr last = b.Op("Where", {b.Op("Equal", {count, b.Int(1)}), Times(b, b.Op("Add", {begin, end}), 0.5), end});
  const Expr at =
      b.Op("Where", {b.Op("Equal", {steps, last_step}), last, b.Op("Add", {begin, b.Op("Mul", {steps, stride})})});
  const Expr is_inside = b.Op("And", {b.Op("GreaterOrEqual", {at, b.Real(0)}), b.Op("LessOrEqual", {at, last_pixel})});
  return {is_inside, b.Op("Where", {is_inside, at, b.Real(0)})};
}

void TranslateCropAndResize(BodyWriter& b) {
  const Samples rows = SamplesOfCrops(b, 0);
  const Samples columns = SamplesOfCrops(b, 1);
  // These broadcast to [regions, rows, columns, channels].
  const auto down = [&](Expr x) { return b.Op("Unsqueeze", {x, b.Ints({2, 3})}); };
  const auto across = [&](Expr x) { return b.Op("Unsqueeze", {x, b.Ints({1, 3})}); };
  const Expr y = down(rows.position);
  const Expr x = across(columns.position);
  const Expr item = AlongAxis(b, b.Cast(b.Input(2), DType::kInt64), 0, 4);
  const Expr image = ChannelsLast(b, b.Input(0));
  const Expr grid = b.Op("Shape", {b.Op("Add", {y, x})});
  const auto pixels = [&](Expr row, Expr column) {
    std::vector<Expr> indices;
    for (const Expr each : {item, row, column}) indices.push_back(b.Op("Expand", {b.Cast(each, DType::kInt64), grid}));
    return b.Op("GatherND", {image, b.Op("Concat", indices, {{"axis", 3}})});
  };
  // Between the values that `at` gives on either side of a position.
  const auto blend = [&](Expr position, const auto& at) {
    const Expr below = b.Op("Floor", {position});
    const Expr first = at(below);
    const Expr rise = b.Op("Sub", {at(b.Op("Ceil", {position})), first});
    return b.Op("Add", {first, b.Op("Mul", {rise, b.Op("Sub", {position, below})})});
  };
  const auto nearest = [&](Expr position) { return b.Op("Floor", {Plus(b, position, 0.5)}); };
  const Expr crops =
      b.read().Choice<bool>("mode", {"bilinear", "nearest"})
          ? pixels(nearest(y), nearest(x))
          : blend(y, [&](Expr row) { return blend(x, [&](Expr column) { return pixels(row, column); }); });
  const Expr is_inside = b.Op("And", {down(rows.is_inside), across(columns.is_inside)});
  b.Output(0, ChannelsFirst(b, b.Op("Where", {is_inside, crops, b.Real(b.read().Float("extrapolation_value", 0))})));
}

constexpr Translation kOps[] = {
    {"BiasAdd", TranslateBiasAdd},
    {"BiasSplitGelu", TranslateBiasSplitGelu},
    {"ConvTransposeWithDynamicPads", TranslateConvTransposeWithDynamicPads},
    {"CropAndResize", TranslateCropAndResize},
    {"GridSample", TranslateGridSample},
    {"GroupNorm", TranslateGroupNorm},
    {"NhwcConv", TranslateNhwcConv},
    {"SkipGroupNorm", TranslateSkipGroupNorm},
};

}  // namespace

std::span<const Translation> ImageTranslations() { return kOps; }

}  // namespace upflow::onnx
