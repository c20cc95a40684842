// RNN, GRU and LSTM in float32. One product takes the inputs of all steps; then each step is a product of the batch's
// hidden states, and the gates.

#include "graph/ops/recurrent/recurrent.h"

#include <algorithm>

#include "backends/cpu/compiler/tuned/recurrent_gates.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

using enum ops::Recurrent::Input;
using Kind = GatesCode::Kind;

Result<Kind> KindOf(const Node& node, const ops::Recurrent& op) {
  using enum ops::GateActivation::Function;
  if (op.clip || op.couple_input_and_forget || node.input(kPeepholes) != kNoValue) {
    return Unsupported("the tuned kernel has no clip, input_forget or peepholes");
  }
  const auto are = [&](std::vector<ops::GateActivation::Function> functions) {
    return std::ranges::all_of(op.activations, [&](const auto& each) {
      return std::ranges::equal(each, functions, {}, &ops::GateActivation::function);
    });
  };
  if (are({kTanh})) return Kind::kTanh;
  if (are({kRelu})) return Kind::kRelu;
  if (are({kSigmoid, kTanh})) return op.linear_before_reset ? Kind::kGruLinearBeforeReset : Kind::kGru;
  if (are({kSigmoid, kTanh, kTanh})) return Kind::kLstm;
  return Unsupported("the tuned kernel has only the default activations, and Relu for an RNN");
}

// W or R, [directions, gates * units, depth], packed as two matrices for each direction. The second has the columns
// that must wait for a GRU's reset gate, if any.
class Weights {
 public:
  Weights(const Product& product, ExtentsView dims, int64_t late_columns)
      : product_(product),
        directions_(dims[0]),
        depth_(dims[2]),
        parts_{{0, dims[1] - late_columns}, {dims[1] - late_columns, dims[1]}} {}

  int64_t PackedFloats() const { return StartOf(directions_, 0); }

  void Pack(const float* weights, float* packed) const {
    for (int64_t direction = 0; direction < directions_; ++direction) {
      for (const int part : {0, 1}) {
        product_.Pack({.data = weights + (direction * parts_[1].end + parts_[part].begin) * depth_,
                       .depth = depth_,
                       .depth_stride = 1,
                       .columns = parts_[part].size(),
                       .column_stride = depth_},
                      packed + StartOf(direction, part));
      }
    }
  }

  // Fills that part's columns of `result`. `packed` holds all directions, but `bias`, if any, only this one.
  void Multiply(const kit::Host& host, const float* a, int64_t rows, const float* packed, int64_t direction, int part,
                const float* bias, float* result) const {
    const EpilogueArguments epilogue{.result = result, .result_stride = parts_[1].end, .bias = bias};
    const MatrixArguments arguments{.a = a,
                                    .a_stride = depth_,
                                    .depth = depth_,
                                    .b = packed + StartOf(direction, part),
                                    .columns = parts_[part].size(),
                                    .epilogue = epilogue.From(0, parts_[part].begin)};
    product_.Run(host, product_.Tile(host, 1, rows, depth_, arguments.columns), [&](int64_t) { return arguments; });
  }

 private:
  int64_t StartOf(int64_t direction, int part) const {
    return (direction + part) * product_.PackedFloats(depth_, parts_[0].size()) +
           direction * product_.PackedFloats(depth_, parts_[1].size());
  }

  const Product& product_;
  int64_t directions_;
  int64_t depth_;
  Interval parts_[2];
};

struct Recurrent final : public kit::Kernel {
  Recurrent(const kit::KernelSpec& spec, Codegen& codegen, ops::Recurrent op, Kind kind)
      : host(codegen.host()),
        node(spec.graph.nodes.front()),
        uses(spec.uses),
        op(std::move(op)),
        product(codegen, 2, Activation::kClamp, Product::Rows::kAny),
        gates(codegen.Code(GatesCode{kind})),
        resets_first(kind == Kind::kGru),
        reset(resets_first ? codegen.Code(GatesCode{Kind::kGruReset}) : nullptr) {}

  Weights WeightsOf(ValueId value, ExtentsView dims) const {
    return {product, dims, resets_first && value == node.input(kRecurrence) ? dims[2] : 0};
  }

  Status Pack(ValueId value, const Tensor& constant, const kit::Reserve& reserve) const override {
    const Weights weights = WeightsOf(value, constant.dims());
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(weights.PackedFloats() * sizeof(float)));
    weights.Pack(constant.data<float>(), reinterpret_cast<float*>(packed));
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  Node node;
  std::vector<uint32_t> uses;
  ops::Recurrent op;
  Product product;
  EntryPoint gates;
  bool resets_first;
  EntryPoint reset;
};

class RecurrentInstance final : public kit::Instance {
 public:
  RecurrentInstance(const Recurrent& kernel, kit::Tensors tensors)
      : kernel_(kernel),
        op_(kernel.op),
        steps_(DimsOf(tensors, kData)[op_.batch_first ? 1 : 0]),
        batch_(DimsOf(tensors, kData)[op_.batch_first ? 0 : 1]),
        units_(DimsOf(tensors, kRecurrence)[2]),
        columns_(op_.gates * units_),
        weights_(kernel.product, DimsOf(tensors, kWeights), 0),
        recurrence_(kernel.WeightsOf(kernel.node.input(kRecurrence), DimsOf(tensors, kRecurrence))) {}

  size_t workspace_size() const override { return WorkspaceAt(nullptr).floats * sizeof(float); }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    for (int64_t item = 0; item < batch_; ++item) {
      const int64_t length = LengthOf(tensors, item);
      if (length >= 0 && length <= steps_) continue;
      return OutOfRange("sequence_lens[{}] is {}, but must be 0 to {}", item, length, steps_);
    }
    Workspace room = WorkspaceAt(static_cast<float*>(args.workspace()));
    const auto packed = [&](Input input, const Weights& weights, float* spare) {
      if (IsPacked(input)) return Operand(tensors, input);
      weights.Pack(Operand(tensors, input), spare);
      return spare;
    };
    room.weights = packed(kWeights, weights_, room.weights);
    room.recurrence = packed(kRecurrence, recurrence_, room.recurrence);
    for (int64_t direction = 0; direction < op_.directions(); ++direction) RunDirection(tensors, direction, room);
    return Ok();
  }

 private:
  using Input = ops::Recurrent::Input;

  // All but the weights are for one direction at a time.
  struct Workspace {
    float* weights;
    float* recurrence;
    float* from_input;
    float* from_hidden;
    float* hidden;
    float* memory;
    int64_t floats;
  };

  Workspace WorkspaceAt(float* start) const {
    int64_t used = 0;
    const auto take = [&](int64_t floats) {
      const int64_t offset = std::exchange(used, used + RoundedUp(floats, kLineFloats));
      return start == nullptr ? nullptr : start + offset;
    };
    return {.weights = take(IsPacked(kWeights) ? 0 : weights_.PackedFloats()),
            .recurrence = take(IsPacked(kRecurrence) ? 0 : recurrence_.PackedFloats()),
            .from_input = take(steps_ * batch_ * columns_),
            .from_hidden = take(batch_ * columns_),
            .hidden = take(batch_ * units_),
            .memory = take(batch_ * units_),
            .floats = used};
  }

  ExtentsView DimsOf(kit::Tensors tensors, Input input) const {
    return kit::DimsOf(tensors[kernel_.node.input(input)]);
  }
  bool IsPacked(Input input) const { return (kernel_.uses[kernel_.node.input(input)] & UFB_USE_PACKED) != 0; }
  static float* DataOf(kit::Tensors tensors, ValueId id) { return id == kNoValue ? nullptr : FloatsOf(tensors[id]); }
  float* Operand(kit::Tensors tensors, Input input) const { return DataOf(tensors, kernel_.node.input(input)); }

  int64_t LengthOf(kit::Tensors tensors, int64_t item) const {
    const ValueId id = kernel_.node.input(kLengths);
    return id == kNoValue ? steps_ : static_cast<const int32_t*>(tensors[id].data)[item];
  }

  void RunDirection(kit::Tensors tensors, int64_t direction, const Workspace& room) const {
    const auto for_states = [&](const auto& copy) {
      for (int64_t item = 0; item < batch_; ++item) {
        const int64_t state = op_.batch_first ? item * op_.directions() + direction : direction * batch_ + item;
        copy(kInitialHidden, 1, state * units_, room.hidden + item * units_);
        copy(kInitialCell, 2, state * units_, room.memory + item * units_);
      }
    };
    for_states([&](Input input, size_t /*output*/, int64_t offset, float* state) {
      std::fill_n(state, units_, 0);
      if (const float* initial = Operand(tensors, input)) std::copy_n(initial + offset, units_, state);
    });
    const float* biases = Operand(tensors, kBias);
    const auto bias = [&](int half) {
      return biases == nullptr ? nullptr : biases + (2 * direction + half) * columns_;
    };
    weights_.Multiply(kernel_.host, Operand(tensors, kData), steps_ * batch_, room.weights, direction, 0, bias(0),
                      room.from_input);
    for (int64_t done = 0; done < steps_; ++done) {
      if (done % 16 == 15 && kit::ShouldStop()) return;
      recurrence_.Multiply(kernel_.host, room.hidden, batch_, room.recurrence, direction, 0, bias(1), room.from_hidden);
      if (kernel_.resets_first) {
        RunGates(kernel_.reset, tensors, direction, done, room, nullptr);
        recurrence_.Multiply(kernel_.host, room.memory, batch_, room.recurrence, direction, 1, bias(1),
                             room.from_hidden);
      }
      RunGates(kernel_.gates, tensors, direction, done, room, DataOf(tensors, kernel_.node.output(0)));
    }
    for_states([&](Input /*input*/, size_t output, int64_t offset, const float* state) {
      if (float* last = DataOf(tensors, kernel_.node.output(output))) std::copy_n(state, units_, last + offset);
    });
  }

  // An item whose sequence has ended keeps its state, and has zeros in `results`.
  void RunGates(EntryPoint code, kit::Tensors tensors, int64_t direction, int64_t done, const Workspace& room,
                float* results) const {
    const bool backwards = direction == 1 || op_.direction == ops::Recurrent::Direction::kReverse;
    ForEachTask(kernel_.host, ThreadsFor(kernel_.host, 30.0 * batch_ * columns_), batch_, [&](int64_t item, uint32_t) {
      const int64_t length = LengthOf(tensors, item);
      const int64_t step = backwards && done < length ? length - 1 - done : done;
      const int64_t row = op_.batch_first ? item * steps_ + step : step * batch_ + item;
      const GatesArguments arguments{.from_input = room.from_input + row * columns_,
                                     .from_hidden = room.from_hidden + item * columns_,
                                     .units = units_,
                                     .hidden = room.hidden + item * units_,
                                     .memory = room.memory + item * units_};
      if (done < length) code(&arguments, 0, units_);
      if (results == nullptr) return;
      const int64_t index =
          op_.batch_first ? row * op_.directions() + direction : (step * op_.directions() + direction) * batch_ + item;
      if (done < length) {
        std::copy_n(arguments.hidden, units_, results + index * units_);
      } else {
        std::fill_n(results + index * units_, units_, 0);
      }
    });
  }

  const Recurrent& kernel_;
  const ops::Recurrent& op_;
  int64_t steps_;
  int64_t batch_;
  int64_t units_;
  int64_t columns_;
  Weights weights_;
  Weights recurrence_;
};

InstanceResult Recurrent::Resize(kit::Tensors tensors) const {
  return std::make_unique<RecurrentInstance>(*this, tensors);
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  UF_RETURN_IF_ERROR(RequireFloat32(planner.graph(), node));
  const auto op = ops::As<ops::Recurrent>(node);
  UF_RETURN_IF_ERROR(KindOf(node, op).status());
  kit::Claim claim{.nodes = {id}};
  for (const ValueId weights : {node.input(kWeights), node.input(kRecurrence)}) {
    const bool can_pack = planner.graph().constant(weights) != nullptr && std::ranges::count(node.inputs, weights) == 1;
    if (can_pack) claim.Bind(weights, UFB_USE_PACKED);
  }
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = spec.graph.nodes.front();
  auto op = ops::As<ops::Recurrent>(node);
  UF_ASSIGN_OR_RETURN(const Kind kind, KindOf(node, op));
  return std::make_unique<Recurrent>(spec, codegen, std::move(op), kind);
}

}  // namespace

extern const Family kTunedRecurrent = {.name = "recurrent", .ops = "GRU LSTM RNN", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
