#include "graph/ops/signal/signal.h"

#include <algorithm>
#include <cmath>

namespace upflow::ops {
namespace {

Status RequirePositive(const Dim& value, std::string_view name) {
  return !value.is_static() || value.value() > 0 ? Ok() : InvalidModel("{} is {}, but must be positive", name, value);
}

// The value of an input that holds one positive integer.
Result<Dim> PositiveScalar(const InferContext& context, size_t input, std::string_view name) {
  UF_RETURN_IF_ERROR(RequireDType(context, input, kIndices));
  UF_RETURN_IF_ERROR(RequireScalar(context, input));
  const std::optional<std::vector<Dim>> contents = context.Contents(input);
  Dim value = contents ? contents->front() : context.new_symbol();
  UF_RETURN_IF_ERROR(RequirePositive(value, name));
  return value;
}

Status CheckParts(const Type& signal, bool must_be_real) {
  const Dim& parts = signal.shape->back();
  if (!parts.is_static() || parts == 1 || (parts == 2 && !must_be_real)) return Ok();
  return InvalidModel("input 0 is {}, but its last extent must be 1{}", signal,
                      must_be_real ? ": only a real signal has a one-sided spectrum" : " (real) or 2 (complex)");
}

Dim OneSided(const Dim& length) { return FloorDiv(length, 2) + 1; }

// The constant is that of Bluestein's algorithm, which any length may need.
double FlopsOfTransforms(const Work& work, int64_t length) { return 16 * work.results() * std::log2(length + 1); }

struct Stft {
  bool one_sided;

  static Result<Stft> Parse(AttributeReader& read) { return Stft{read.Flag("onesided", true)}; }
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const { return FlopsOfTransforms(work, work.output[2]); }
};

struct MelWeightMatrix {
  DType dtype;

  static Result<MelWeightMatrix> Parse(AttributeReader& read) {
    return MelWeightMatrix{read.ElementType("output_datatype", DType::kFloat32)};
  }
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace

Result<Dft> Dft::Parse(AttributeReader& read) { return Dft{read.Flag("inverse"), read.Flag("onesided")}; }

Result<size_t> Dft::AxisOf(size_t rank, std::optional<int64_t> given) {
  UF_ASSIGN_OR_RETURN(const size_t axis, ResolveAxis(given.value_or(-2), rank));
  if (axis + 1 == rank) return InvalidModel("axis {} holds the parts of complex numbers; choose an earlier one", axis);
  return axis;
}

double Dft::Flops(const Work& work) const { return FlopsOfTransforms(work, std::ranges::max(work.output)); }

Result<Types> Dft::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kIndices));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  const Type& signal = context.input(0);
  if (!signal.shape) return Single(signal.dtype);
  const std::optional<Extents> axis = context.StaticContents(2);
  if (context.has_input(2) && !axis) return Single(signal.dtype, UnknownShape(context, signal.rank()));
  UF_ASSIGN_OR_RETURN(const size_t at, AxisOf(signal.rank(), axis ? std::optional(axis->front()) : std::nullopt));
  const bool gives_real = one_sided && inverse;
  const bool takes_real = one_sided && !inverse;
  UF_RETURN_IF_ERROR(CheckParts(signal, takes_real));
  Dim length = gives_real ? (signal[at] - 1) * 2 : signal[at];
  if (context.has_input(1)) {
    UF_ASSIGN_OR_RETURN(length, PositiveScalar(context, 1, "dft_length"));
  }
  UF_RETURN_IF_ERROR(RequirePositive(length, "the length of the transform"));
  Shape shape = *signal.shape;
  shape[at] = takes_real ? OneSided(length) : length;
  shape.back() = gives_real ? 1 : 2;
  return Single(signal.dtype, std::move(shape));
}

Result<Types> Stft::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}, kFloats));
  // PyTorch's exporter leaves out the last axis of a real signal.
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, 3));
  UF_RETURN_IF_ERROR(RequireRank(context, 2, 1));
  UF_ASSIGN_OR_RETURN(const Dim step, PositiveScalar(context, 1, "frame_step"));
  const Type& signal = context.input(0);
  if (!AllRanked(context)) return Single(signal.dtype, UnknownShape(context, 4));
  if (signal.rank() == 3) UF_RETURN_IF_ERROR(CheckParts(signal, one_sided));
  Dim length = context.has_input(2) ? context.input(2)[0] : signal[1];
  if (context.has_input(3)) {
    UF_ASSIGN_OR_RETURN(length, PositiveScalar(context, 3, "frame_length"));
    UF_RETURN_IF_ERROR(RequireShape(context, 2, {length}));
  }
  UF_RETURN_IF_ERROR(RequirePositive(length, "the length of a frame"));
  const Dim frames = FloorDiv(signal[1] - length, step) + 1;
  UF_RETURN_IF_ERROR(RequirePositive(frames, "the number of whole frames in the signal"));
  return Single(signal.dtype, Shape{signal[0], frames, one_sided ? OneSided(length) : length, 2});
}

Result<Types> MelWeightMatrix::Infer(const InferContext& context) const {
  UF_ASSIGN_OR_RETURN(const Dim bands, PositiveScalar(context, 0, "num_mel_bins"));
  UF_ASSIGN_OR_RETURN(const Dim length, PositiveScalar(context, 1, "dft_length"));
  UF_RETURN_IF_ERROR(PositiveScalar(context, 2, "sample_rate").status());
  UF_RETURN_IF_ERROR(RequireSameDType(context, {3, 4}, kFloats));
  for (const size_t input : {3, 4}) UF_RETURN_IF_ERROR(RequireScalar(context, input));
  if (!Contains(kNumbers, dtype)) return InvalidModel("output_datatype is {}, but must be a type of number", dtype);
  return Single(dtype, Shape{OneSided(length), bands});
}

namespace {

constexpr OpDef kOps[] = {
    Define<Dft>({.name = "DFT", .since_opset = 17, .max_inputs = 3, .value_inputs = Inputs(1, 2)}),
    Define<Stft>({.name = "STFT", .since_opset = 17, .min_inputs = 2, .max_inputs = 4, .value_inputs = Inputs(1, 3)}),
    Define<MelWeightMatrix>({.name = "MelWeightMatrix",
                             .since_opset = 17,
                             .min_inputs = 5,
                             .max_inputs = 5,
                             .value_inputs = Inputs(0, 1, 2)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
