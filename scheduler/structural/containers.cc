// Runs the operators of sequences and optionals. A sequence shares its tensors with whatever they came from.

#include <algorithm>

#include "graph/ops/control/sequence.h"
#include "scheduler/structural/families.h"
#include "scheduler/structural/pieces.h"

namespace upflow::structural {
namespace {

struct Call {
  const Node& node;
  DType dtype;  // Of the result.
  const Memory& memory;
  std::span<const Buffer> inputs;

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index].present(); }
  const Sequence& items() const { return *inputs[0].items; }

  // A place in the sequence up to `last`, which is also the default. A negative one counts from the end.
  Result<size_t> Position(size_t input, int64_t last) const {
    const int64_t size = std::ssize(items());
    UF_ASSIGN_OR_RETURN(const int64_t position, has_input(input) ? ScalarOf(inputs[input]) : last);
    if (last < 0) return OutOfRange("the sequence is empty");
    if (position < -size || position > last) {
      return OutOfRange("position is {}, but a sequence of {} accepts {} to {}", position, size, -size, last);
    }
    return static_cast<size_t>(position < 0 ? position + size : position);
  }
};

Result<Buffer> Construct(const Call& call) { return Buffer::Sequence(call.dtype, Sequence(call.inputs)); }

Result<Buffer> Insert(const Call& call) {
  UF_ASSIGN_OR_RETURN(const size_t position, call.Position(2, std::ssize(call.items())));
  return Buffer::Sequence(call.dtype, call.items().Inserted(position, call.inputs[1]));
}

Result<Buffer> At(const Call& call) {
  UF_ASSIGN_OR_RETURN(const size_t position, call.Position(1, std::ssize(call.items()) - 1));
  return call.items()[position];
}

Result<Buffer> Erase(const Call& call) {
  UF_ASSIGN_OR_RETURN(const size_t position, call.Position(1, std::ssize(call.items()) - 1));
  return Buffer::Sequence(call.dtype, call.items().Erased(position));
}

Result<Buffer> Length(const Call& call) { return ScalarBuffer(DType::kInt64, std::ssize(call.items())); }

Result<Extents> PieceSizes(const Call& call, int64_t extent) {
  // An empty tensor can have any extent, at no cost to whoever made it.
  constexpr int64_t kMostPieces = int64_t{1} << 20;
  const auto check_count = [&](int64_t count) {
    return count <= kMostPieces ? Ok() : Unsupported("it makes {} pieces; the limit is {}", count, +kMostPieces);
  };
  if (call.has_input(1) && !call.inputs[1].dims.empty()) {
    UF_RETURN_IF_ERROR(check_count(CountOf(call.inputs[1].dims)));
    Extents sizes = call.inputs[1].AsTensor().ToInts();
    int64_t left = extent;
    for (const int64_t size : sizes) left = size < 0 || left < 0 ? -1 : left - size;
    if (left != 0) return InvalidArgument("split is {}, but must add up to {}", FormatExtents(sizes), extent);
    return sizes;
  }
  UF_ASSIGN_OR_RETURN(const int64_t size, call.has_input(1) ? ScalarOf(call.inputs[1]) : 1);
  if (size < 1) return InvalidArgument("split is {}, but must be positive", size);
  UF_RETURN_IF_ERROR(check_count(extent / size));
  Extents sizes(extent / size, size);
  if (extent % size != 0) sizes.push_back(extent % size);
  return sizes;
}

Result<Buffer> Split(const Call& call) {
  const Buffer& whole = call.inputs[0];
  const auto op = ops::As<ops::SplitToSequence>(call.node);
  UF_ASSIGN_OR_RETURN(const size_t axis, op.axis.Resolve(whole.dims.size()));
  UF_ASSIGN_OR_RETURN(const Extents sizes, PieceSizes(call, whole.dims[axis]));
  std::vector<Buffer> pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    UF_ASSIGN_OR_RETURN(pieces.emplace_back(), op.keep_dims || call.has_input(1)
                                                   ? Cut(whole, axis, start, size, call.memory)
                                                   : SliceAt(whole, axis, start, call.memory));
    start += size;
  }
  return Buffer::Sequence(call.dtype, pieces);
}

Result<Buffer> Join(const Call& call) {
  const auto op = ops::As<ops::ConcatFromSequence>(call.node);
  return (op.is_new_axis ? Stack : Concatenate)(call.items().ToVector(), op.axis.value, call.memory);
}

Result<Buffer> Wrap(const Call& call) { return call.has_input(0) ? call.inputs[0] : Buffer{.dtype = call.dtype}; }

Result<Buffer> HasElement(const Call& call) { return ScalarBuffer(DType::kBool, call.has_input(0) ? 1 : 0); }

Result<Buffer> Unwrap(const Call& call) {
  if (!call.has_input(0)) return InvalidArgument("the optional is empty; test it with OptionalHasElement first");
  return call.inputs[0];
}

struct Definition {
  std::string_view op;
  Result<Buffer> (*run)(const Call& call);
  bool reads_sequence = false;
};

constexpr Definition kDefinitions[] = {
    {"SequenceEmpty", Construct},       {"SequenceConstruct", Construct},   {"SequenceInsert", Insert, true},
    {"SequenceAt", At, true},           {"SequenceErase", Erase, true},     {"SequenceLength", Length, true},
    {"SplitToSequence", Split},         {"ConcatFromSequence", Join, true}, {"Optional", Wrap},
    {"OptionalHasElement", HasElement}, {"OptionalGetElement", Unwrap},
};

class ContainerOp final : public StructuralOp {
 public:
  ContainerOp(const Definition& definition, const Node& node, const StructuralContext& context)
      : definition_(definition),
        node_(node),
        dtype_(context.graph.type(node.outputs[0]).dtype),
        memory_(context.host_memory) {}

  Result<std::vector<Buffer>> Run(std::span<const Buffer> inputs, RunControl& /*control*/) const override {
    // A Loop of no turns hands on an empty optional where its body would have made a sequence.
    if (definition_.reads_sequence && !inputs[0].is_sequence()) return InvalidArgument("input 0 holds no sequence");
    UF_ASSIGN_OR_RETURN(Buffer result, definition_.run({node_, dtype_, memory_, inputs}));
    return std::vector{std::move(result)};
  }

 private:
  const Definition& definition_;
  const Node node_;
  const DType dtype_;
  const Memory memory_;
};

}  // namespace

Made MakeContainerOp(const Node& node, const StructuralContext& context) {
  const Definition* definition = std::ranges::find(kDefinitions, node.op, &Definition::op);
  if (definition == std::end(kDefinitions)) return Unsupported("the scheduler cannot run {}", node.op);
  return std::make_unique<ContainerOp>(*definition, node, context);
}

}  // namespace upflow::structural
