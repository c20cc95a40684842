// RNN, GRU and LSTM in float32. One product takes the inputs of all steps; then each step is a product of the batch's
// hidden states, and the gates. Directions and items do not depend on each other, so where there are enough, each
// thread takes some through all the steps, and keeps their weights in its cache.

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

constexpr int kPanelVectors = 2;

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

  // For that part's columns of `result`. `packed` holds all directions, but `bias`, if any, only this one.
  MatrixArguments ProductOf(const float* a, const float* packed, int64_t direction, int part, const float* bias,
                            float* result) const {
    const EpilogueArguments epilogue{.result = result, .result_stride = parts_[1].end, .bias = bias};
    return {.a = a,
            .a_stride = depth_,
            .depth = depth_,
            .b = packed + StartOf(direction, part),
            .columns = parts_[part].size(),
            .epilogue = epilogue.From(0, parts_[part].begin)};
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
        product(codegen, kPanelVectors, Activation::kClamp, Product::Rows::kAny),
        state_product(codegen.Code(StateProductCode{kPanelVectors})),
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
  EntryPoint state_product;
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
        recurrence_(kernel.WeightsOf(kernel.node.input(kRecurrence), DimsOf(tensors, kRecurrence))) {
    constexpr int64_t kLeastSharedStep = 1 << 20;  // Multiply-adds. So few are done before threads have met.
    constexpr int64_t kRowsForOneFetch = 4;        // Fewer take as long, since the time goes into fetching weights.
    const double step_work = static_cast<double>(std::max(batch_, kRowsForOneFetch)) * units_ * columns_;
    threads_ = ThreadsFor(kernel.host, step_work * steps_ * op_.directions());
    const int64_t least_items = units_ * columns_ <= CachedFloats() ? kRowsForOneFetch : 4 * kRowsForOneFetch;
    batch_parts_ = std::max<int64_t>(std::min(threads_ / op_.directions(), batch_ / least_items), 1);
    shares_steps_ = step_work > kLeastSharedStep && 4 * batch_parts_ * op_.directions() < 3 * threads_;
  }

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
    for (int64_t direction = 0; direction < op_.directions(); ++direction) {
      MultiplyTogether(weights_.ProductOf(Operand(tensors, kData), room.weights, direction, 0,
                                          BiasOf(tensors, direction, 0), RoomFor(direction, room).from_input),
                       steps_ * batch_);
      if (shares_steps_) RunSteps(tensors, direction, {0, batch_}, RoomFor(direction, room));
    }
    if (shares_steps_) return Ok();
    ForEachTask(kernel_.host, threads_, op_.directions() * batch_parts_, [&](int64_t task, uint32_t) {
      const int64_t direction = task / batch_parts_;
      RunSteps(tensors, direction, ShareOf(batch_, task % batch_parts_, batch_parts_), RoomFor(direction, room));
    });
    return Ok();
  }

 private:
  using Input = ops::Recurrent::Input;

  struct Workspace {
    float* weights;
    float* recurrence;
    float* from_input;
    float* from_hidden;
    float* hidden;
    float* memory;
    int64_t direction_floats;
    int64_t floats;
  };

  Workspace WorkspaceAt(float* start) const {
    int64_t used = 0;
    const auto take = [&](int64_t floats) {
      const int64_t offset = std::exchange(used, used + RoundedUp(floats, kLineFloats));
      return start == nullptr ? nullptr : start + offset;
    };
    float* weights = take(IsPacked(kWeights) ? 0 : weights_.PackedFloats());
    float* recurrence = take(IsPacked(kRecurrence) ? 0 : recurrence_.PackedFloats());
    const int64_t weights_end = used;
    return {.weights = weights,
            .recurrence = recurrence,
            .from_input = take(steps_ * batch_ * columns_),
            .from_hidden = take(batch_ * columns_),
            .hidden = take(batch_ * units_),
            .memory = take(batch_ * units_),
            .direction_floats = used - weights_end,
            .floats = used + (shares_steps_ ? 0 : (op_.directions() - 1) * (used - weights_end))};
  }

  // Directions that run at the same time share only the weights.
  Workspace RoomFor(int64_t direction, Workspace room) const {
    for (float** own : {&room.from_input, &room.from_hidden, &room.hidden, &room.memory})
      *own += shares_steps_ ? 0 : direction * room.direction_floats;
    return room;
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

  const float* BiasOf(kit::Tensors tensors, int64_t direction, int half) const {
    const float* biases = Operand(tensors, kBias);
    return biases == nullptr ? nullptr : biases + (2 * direction + half) * columns_;
  }

  void MultiplyTogether(const MatrixArguments& whole, int64_t rows) const {
    const Product& product = kernel_.product;
    product.Run(kernel_.host, product.Tile(kernel_.host, 1, rows, whole.depth, whole.columns),
                [&](int64_t) { return whole; });
  }

  // Every other step takes each thread's columns backwards, and so starts with those that are still cached.
  void MultiplyStates(const MatrixArguments& whole, Interval items, int64_t step) const {
    if (shares_steps_ && batch_ > 1) return MultiplyTogether(whole, batch_);
    constexpr int64_t kPieceFloats = 16 << 10;
    const int64_t unit = StateProductCode::kPanels * kernel_.product.width();
    const int64_t shares =
        shares_steps_ ? std::clamp<int64_t>(whole.depth * whole.columns / (4 * kPieceFloats), 1, threads_) : 1;
    const int64_t pieces =
        PiecesOf(std::min(PiecesOf(whole.columns, unit), PiecesOf(whole.depth * whole.columns, kPieceFloats)), shares);
    const StateProductArguments one{whole.a, whole.depth, whole.b, whole.epilogue.bias, whole.epilogue.result};
    ForEachTask(kernel_.host, shares, shares, [&](int64_t share, uint32_t) {
      for (int64_t done = 0; done < pieces; ++done) {
        const int64_t piece = share * pieces + (step % 2 == 0 ? done : pieces - 1 - done);
        const Interval columns = ShareOf(whole.columns, piece, shares * pieces, unit);
        if (batch_ == 1) {
          kernel_.state_product(&one, columns.begin, columns.end);
        } else {
          kernel_.product.Run(whole, items, columns);
        }
      }
    });
  }

  void RunSteps(kit::Tensors tensors, int64_t direction, Interval items, const Workspace& room) const {
    const auto for_states = [&](const auto& copy) {
      for (int64_t item = items.begin; item < items.end; ++item) {
        const int64_t state = op_.batch_first ? item * op_.directions() + direction : direction * batch_ + item;
        copy(kInitialHidden, 1, state * units_, room.hidden + item * units_);
        copy(kInitialCell, 2, state * units_, room.memory + item * units_);
      }
    };
    for_states([&](Input input, size_t /*output*/, int64_t offset, float* state) {
      std::fill_n(state, units_, 0);
      if (const float* initial = Operand(tensors, input)) std::copy_n(initial + offset, units_, state);
    });
    for (int64_t done = 0; done < steps_; ++done) {
      if (done % 16 == 15 && kit::ShouldStop()) return;
      const auto multiply = [&](const float* states, int part) {
        const MatrixArguments whole = recurrence_.ProductOf(states, room.recurrence, direction, part,
                                                            BiasOf(tensors, direction, 1), room.from_hidden);
        MultiplyStates(whole, items, done);
      };
      multiply(room.hidden, 0);
      if (kernel_.resets_first) {
        RunGates(kernel_.reset, tensors, direction, items, done, room, nullptr);
        multiply(room.memory, 1);
      }
      RunGates(kernel_.gates, tensors, direction, items, done, room, DataOf(tensors, kernel_.node.output(0)));
    }
    for_states([&](Input /*input*/, size_t output, int64_t offset, const float* state) {
      if (float* last = DataOf(tensors, kernel_.node.output(output))) std::copy_n(state, units_, last + offset);
    });
  }

  // An item whose sequence has ended keeps its state, and has zeros in `results`.
  void RunGates(EntryPoint code, kit::Tensors tensors, int64_t direction, Interval items, int64_t done,
                const Workspace& room, float* results) const {
    const bool backwards = direction == 1 || op_.direction == ops::Recurrent::Direction::kReverse;
    const int64_t threads = shares_steps_ ? ThreadsFor(kernel_.host, 30.0 * batch_ * columns_) : 1;
    ForEachTask(kernel_.host, threads, items.size(), [&](int64_t task, uint32_t) {
      const int64_t item = items.begin + task;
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
  int64_t threads_;
  int64_t batch_parts_;
  bool shares_steps_;  // Else each thread has its own direction and part of the batch.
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
