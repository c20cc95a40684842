#include "graph/ops/recurrent/recurrent.h"

#include <algorithm>

namespace upflow::ops {
namespace {

// In the order of GateActivation::Function, with the default of each coefficient that a function has.
struct KnownActivation {
  std::string_view name;
  std::optional<float> alpha;
  std::optional<float> beta;
};
constexpr KnownActivation kActivations[] = {
    {"Relu"},
    {"Tanh"},
    {"Sigmoid"},
    {"Affine", 1, 0},
    {"LeakyRelu", 0.01F},
    {"ThresholdedRelu", 1},
    {"ScaledTanh", 1, 1},
    {"HardSigmoid", 0.2F, 0.5F},
    {"Elu", 1},
    {"Softsign"},
    {"Softplus"},
};

Result<const KnownActivation*> FindActivation(std::string_view name) {
  const auto same_letter = [](char a, char b) { return (a | ' ') == (b | ' '); };
  std::vector<std::string_view> names;
  for (const KnownActivation& known : kActivations) {
    if (std::ranges::equal(known.name, name, same_letter)) return &known;
    names.push_back(known.name);
  }
  return InvalidModel("activation \"{}\" is not one of {}", name, Joined(names));
}

// The lists of coefficients have entries only for the functions that take one.
float TakeCoefficient(std::optional<float> if_absent, std::span<const float>& remaining) {
  if (!if_absent || remaining.empty()) return if_absent.value_or(0);
  const float first = remaining.front();
  remaining = remaining.subspan(1);
  return first;
}

Status ParseActivations(AttributeReader& read, const std::vector<std::string>& defaults, Recurrent& op) {
  const std::vector<std::string> names = read.Strings("activations");
  const std::vector<float> all_alphas = read.Floats("activation_alpha");
  const std::vector<float> all_betas = read.Floats("activation_beta");
  const size_t needed = defaults.size() * op.directions();
  if (!names.empty() && names.size() < needed) {
    return InvalidModel("it names {} activations, but needs {}", names.size(), needed);
  }
  std::span alphas(all_alphas);
  std::span betas(all_betas);
  op.activations.resize(op.directions());
  for (size_t index = 0; index < needed; ++index) {
    UF_ASSIGN_OR_RETURN(const KnownActivation* known,
                        FindActivation(names.empty() ? defaults[index % defaults.size()] : names[index]));
    op.activations[index / defaults.size()].push_back({static_cast<GateActivation::Function>(known - kActivations),
                                                       TakeCoefficient(known->alpha, alphas),
                                                       TakeCoefficient(known->beta, betas)});
  }
  return Ok();
}

}  // namespace

Result<Recurrent> Recurrent::Parse(AttributeReader& read) {
  Recurrent op{.gates = 1,
               .hidden_size = read.OptionalInt("hidden_size"),
               .direction = read.Choice<Direction>("direction", {"forward", "reverse", "bidirectional"}),
               .batch_first = read.Flag("layout"),
               .clip = read.OptionalFloat("clip")};
  std::vector<std::string> defaults = {"Tanh"};
  if (read.node().Is("GRU")) {
    op.gates = 3;
    op.linear_before_reset = read.Flag("linear_before_reset");
    defaults = {"Sigmoid", "Tanh"};
  } else if (read.node().Is("LSTM")) {
    op.gates = 4;
    op.couple_input_and_forget = read.Flag("input_forget");
    defaults = {"Sigmoid", "Tanh", "Tanh"};
  }
  UF_RETURN_IF_ERROR(ParseActivations(read, defaults, op));
  if (op.clip && !(*op.clip > 0)) return InvalidModel("clip is {}, but must be positive", *op.clip);
  return op;
}

double Recurrent::Flops(const Work& work) const {
  const double weights = Work::Count(work.inputs[kWeights]) + Work::Count(work.inputs[kRecurrence]);
  return 2 * Work::Count(work.inputs[kData].first(2)) * weights;
}

Result<Types> Recurrent::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(
      context, {kData, kWeights, kRecurrence, kBias, kInitialHidden, kInitialCell, kPeepholes}, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, kLengths, DTypes(DType::kInt32)));
  UF_RETURN_IF_ERROR(RequireRank(context, kData, 3));
  UF_RETURN_IF_ERROR(RequireRank(context, kRecurrence, 3));
  const Type& data = context.input(kData);
  const Shape input = data.shape ? *data.shape : UnknownShape(context, 3);
  Dim hidden = context.input(kRecurrence).shape ? context.input(kRecurrence)[2] : context.new_symbol();
  if (hidden_size) {
    UF_ASSIGN_OR_RETURN(hidden, context.Unify(*hidden_size, hidden, "hidden_size and the last extent of R"));
  }
  const Dim& steps = input[batch_first ? 1 : 0];
  const Dim& batch = input[batch_first ? 0 : 1];
  const Shape state = batch_first ? Shape{batch, directions(), hidden} : Shape{directions(), batch, hidden};
  const std::pair<size_t, Shape> expected[] = {
      {kWeights, {directions(), hidden * gates, input[2]}},
      {kRecurrence, {directions(), hidden * gates, hidden}},
      {kBias, {directions(), hidden * gates * 2}},
      {kLengths, {batch}},
      {kInitialHidden, state},
      {kInitialCell, state},
      {kPeepholes, {directions(), hidden * 3}},
  };
  for (const auto& [index, shape] : expected) UF_RETURN_IF_ERROR(RequireShape(context, index, shape));
  const Shape all = batch_first ? Shape{batch, steps, directions(), hidden} : Shape{steps, directions(), batch, hidden};
  return Types{{data.dtype, all}, {data.dtype, state}, {data.dtype, state}};
}

namespace {

constexpr OpDef kOps[] = {
    Define<Recurrent>({.name = "RNN", .min_inputs = 3, .max_inputs = 6, .max_outputs = 2}),
    Define<Recurrent>({.name = "GRU", .min_inputs = 3, .max_inputs = 6, .max_outputs = 2}),
    Define<Recurrent>({.name = "LSTM", .min_inputs = 3, .max_inputs = 8, .max_outputs = 3}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
