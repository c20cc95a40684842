// Activations and normalisation.

#include <cmath>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

Value Elu(const Value& x, double alpha, double scale, double input_scale) {
  return Map(x, [=](double v) { return scale * (v > 0 ? v : alpha * std::expm1(v * input_scale)); });
}

Value Softplus(const Value& x, double beta, double threshold) {
  return Map(x, [=](double v) { return v * beta > threshold ? v : std::log1p(std::exp(v * beta)) / beta; });
}

UF_ACLNN(aclnnRelu, kCubeFloats + "i8 i32 i64", [](In self, Out out) { return out.Is(Relu(self)); });
UF_ACLNN(aclnnLeakyRelu, kCubeFloats,
         [](In self, Scalar slope, Out out) { return out.Takes(LeakyRelu(self, slope.AsReal())); });
UF_ACLNN(aclnnPrelu, kCubeFloats, [](In self, In weight, Out out) { return out.Is(PRelu(self, weight)); });
UF_ACLNN(aclnnSigmoid, kCubeFloats, [](In self, Out out) { return out.Takes(Sigmoid(self)); });
UF_ACLNN(aclnnHardswish, kCubeFloats, [](In self, Out out) { return out.Is(HardSwish(self)); });
UF_ACLNN(aclnnSilu, kCubeFloats, [](In self, Out out) { return out.Is(self * Sigmoid(self)); });
UF_ACLNN(aclnnMish, kCubeFloats, [](In self, Out out) { return out.Is(self * Tanh(Softplus(self, 1, 40))); });
UF_ACLNN(aclnnGelu, kCubeFloats, [](In self, Out out) { return out.Is(Gelu(self, /*approximate=*/true)); });
UF_ACLNN(aclnnHardshrink, kCubeFloats,
         [](In self, Scalar lambda, Out out) { return out.Takes(Shrink(self, lambda.AsReal(), 0)); });
UF_ACLNN(aclnnHardsigmoid, kCubeFloats + "i32",
         [](In self, Out out) { return out.Is(Cast(HardSigmoid(self, 1.0 / 6, 0.5), self.type())); });
UF_ACLNN(aclnnElu, kCubeFloats, [](In self, Scalar alpha, Scalar scale, Scalar input_scale, Out out) {
  return out.Takes(Elu(self, alpha.AsReal(), scale.AsReal(), input_scale.AsReal()));
});
UF_ACLNN(aclnnSelu, kCubeFloats + "i8 i32", [](In self, Out out) {
  return out.Is(Cast(Elu(self, 1.6732632423543772, 1.0507009873554805, 1), self.type()));
});
UF_ACLNN(aclnnSwish, kCubeFloats, [](In self, OptionalScalar beta, Out out) {
  return out.Is(self * Sigmoid(Scale(self, beta ? beta.AsReal() : 1)));
});
UF_ACLNN(aclnnSoftplus, kCubeFloats, [](In self, Scalar beta, Scalar threshold, Out out) {
  return out.Takes(Softplus(self, beta.AsReal(), threshold.AsReal()));
});

UF_ACLNN(aclnnCelu, kCubeFloats, [](In self, Scalar alpha, Out out) {
  UF_EMU_REQUIRE(alpha.AsReal() != 0, "alpha is 0");
  return out.Takes(Elu(self, alpha.AsReal(), 1, 1 / alpha.AsReal()));
});

UF_ACLNN(aclnnSoftshrink, kCubeFloats, [](In self, Scalar lambda, Out out) {
  UF_EMU_REQUIRE(lambda.AsReal() >= 0, "lambd is negative");
  return out.Takes(Shrink(self, lambda.AsReal(), lambda.AsReal()));
});

UF_ACLNN(aclnnGeluV2, kCubeFloats, [](In self, int64_t approximate, Out out) {
  UF_EMU_REQUIRE(approximate == 0 || approximate == 1, "approximate is {}, but must be 0 or 1", approximate);
  return out.Is(Gelu(self, approximate == 1));
});

UF_ACLNN(aclnnThreshold, kNumbers - "f64", [](In self, Scalar threshold, Scalar value, Out out) {
  return out.Takes(Select(Compare(kLess | kEqual, self, Beside(self, threshold)), Cast(value, self.type()), self));
});

UF_ACLNN(aclnnSoftmax, kFloats, [](In self, int64_t axis, Out out) { return out.Takes(Softmax(self, {axis})); });
UF_ACLNN(aclnnLogSoftmax, kFloats, [](In self, int64_t axis, Out out) { return out.Takes(LogSoftmax(self, {axis})); });

// Normalises over the last axes, which have the extents `shape`, as `scale` and `shift` do.
Result<Normalized> NormalizeLast(const Value& x, const Dims& shape, const Value& scale, const Value& shift,
                                 double epsilon, bool centre) {
  UF_RETURN_IF_ERROR(x.status());
  const int64_t first = x.rank() - std::ssize(shape);
  UF_EMU_REQUIRE(!shape.empty() && Part(x.dims(), first, x.rank()) == shape, "{} does not end in {}", x, Show(shape));
  for (const Value* parameter : {&scale, &shift}) {
    const aclDataType type = parameter->type() == ACL_FLOAT ? ACL_FLOAT : x.type();
    UF_RETURN_IF_ERROR(RequireLike("a parameter", *parameter, type, shape));
  }
  Normalized result = Normalize(x, first, epsilon, centre);
  result.y = Affine(result.y, scale, shift);
  return result;
}

void TileRows(const Value& x, const Output& y) {
  y.TilesOnlyIf(!ChipIs(k310P) || x.dim(-1) * SizeOf(x.type()) >= 32, "the last axis is under 32 bytes");
}

Status RmsNorm(const Value& x, const Value& gamma, double epsilon, const Output& y, const Output& inverse) {
  TileRows(x, y);
  UF_ASSIGN_OR_RETURN(const Normalized result, NormalizeLast(x, gamma.dims(), gamma, {}, epsilon, /*centre=*/false));
  UF_RETURN_IF_ERROR(y.Is(result.y));
  return inverse.Is(Relabel(result.inverse_deviation, ACL_FLOAT));
}

UF_ACLNN(aclnnLayerNorm, kCubeFloats,
         [](In x, Ints shape, OptionalIn weight, OptionalIn bias, double epsilon, Out out, OptionalOut mean,
            OptionalOut inverse) {
           UF_ASSIGN_OR_RETURN(const Normalized result,
                               NormalizeLast(x, shape, weight, bias, epsilon, /*centre=*/true));
           UF_RETURN_IF_ERROR(out.Is(result.y));
           UF_RETURN_IF_ERROR(mean.Takes(result.mean));
           return inverse.Takes(result.inverse_deviation);
         });

UF_ACLNN(aclnnAddLayerNorm, kCubeFloats,
         [](In x1, In x2, In gamma, In beta, OptionalIn bias, double epsilon, bool wants_sum, DenseOut y, DenseOut mean,
            DenseOut inverse, DenseOut sum_out) {
           UF_RETURN_IF_ERROR(RequireLike("x2", x2, x1.type(), x1.dims()));
           UF_RETURN_IF_ERROR(RequireLike("xOut", sum_out, x1.type(), x1.dims()));
           UF_RETURN_IF_ERROR(
               RequireLike("bias", bias, x1.type(), bias.dims() == x1.dims() ? x1.dims() : gamma.dims()));
           TileRows(x1, y);
           const Value sum = Affine(x1 + x2, {}, bias);
           UF_ASSIGN_OR_RETURN(const Normalized result,
                               NormalizeLast(sum, gamma.dims(), gamma, beta, epsilon, /*centre=*/true));
           UF_RETURN_IF_ERROR(y.Is(result.y));
           UF_RETURN_IF_ERROR(mean.Is(Relabel(result.mean, ACL_FLOAT)));
           UF_RETURN_IF_ERROR(inverse.Is(Relabel(result.inverse_deviation, ACL_FLOAT)));
           return wants_sum ? sum_out.Is(sum) : Ok();
         });

UF_ACLNN(aclnnRmsNorm, kCubeFloats,
         [](In x, In gamma, double epsilon, Out y, Out inverse) { return RmsNorm(x, gamma, epsilon, y, inverse); });

UF_ACLNN(aclnnAddRmsNorm, kCubeFloats, [](In x1, In x2, In gamma, double epsilon, Out y, Out inverse, Out sum_out) {
  UF_RETURN_IF_ERROR(RequireLike("x2", x2, x1.type(), x1.dims()));
  const Value sum = x1 + x2;
  UF_RETURN_IF_ERROR(RmsNorm(sum, gamma, epsilon, y, inverse));
  return sum_out.Is(sum);
});

UF_ACLNN(aclnnGroupNorm, kCubeFloats,
         [](In x, OptionalIn gamma, OptionalIn beta, int64_t images, int64_t channels, int64_t area, int64_t groups,
            double epsilon, Out out, Out mean, Out inverse) {
           UF_EMU_REQUIRE(x.rank() >= 2 && images == x.dim(0) && channels == x.dim(1) &&
                              area == CountOf(Part(x.dims(), 2, x.rank())) && groups > 0 && channels % groups == 0,
                          "N {}, C {}, HxW {} and group {} do not describe {}", images, channels, area, groups,
                          Show(x.dims()));
           UF_RETURN_IF_ERROR(RequireLike("gamma", gamma, x.type(), {channels}));
           UF_RETURN_IF_ERROR(RequireLike("beta", beta, x.type(), {channels}));
           const Normalized result = Normalize(Reshape(x, {images, groups, channels / groups * area}), 2, epsilon);
           const auto per_channel = [&](const Value& parameter) {
             return parameter ? OnAxis(parameter, 1, x.rank()) : parameter;
           };
           UF_RETURN_IF_ERROR(out.Is(Affine(Reshape(result.y, x.dims()), per_channel(gamma), per_channel(beta))));
           UF_RETURN_IF_ERROR(mean.Is(Reshape(result.mean, {images, groups})));
           return inverse.Is(Reshape(result.inverse_deviation, {images, groups}));
         });

UF_ACLNN(aclnnBatchNorm, kCubeFloats,
         [](In x, OptionalIn weight, OptionalIn bias, In mean, In variance, bool training, double /*momentum*/,
            double epsilon, Out out, OptionalOut /*saved_mean*/, OptionalOut /*saved_inverse*/) {
           constexpr aclFormat kFormats[] = {ACL_FORMAT_NC, ACL_FORMAT_NCL, ACL_FORMAT_NCHW, ACL_FORMAT_NCDHW};
           if (training) return Unsupported("the emulator does not train");
           UF_RETURN_IF_ERROR(RequireRank("input", x, 2, 8));
           const aclFormat format = x.rank() <= 5 ? kFormats[x.rank() - 2] : ACL_FORMAT_ND;
           UF_EMU_REQUIRE(x.format() == format && out.format() == format, "rank {} needs format {}", x.rank(),
                          static_cast<int>(format));
           return out.Is(BatchNorm(x, weight, bias, mean, variance, epsilon));
         });

}  // namespace
}  // namespace upflow::emulator
