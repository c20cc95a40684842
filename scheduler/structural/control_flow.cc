// Runs If, Loop and Scan.

#include "graph/ops/control/control_flow.h"

#include <algorithm>
#include <map>

#include "graph/ops/axes.h"
#include "scheduler/structural/families.h"
#include "scheduler/structural/pieces.h"
#include "scheduler/structural/scanned.h"

namespace upflow::structural {
namespace {

using Buffers = std::vector<Buffer>;

// A compiled body, and the types of its ports.
struct Body {
  std::unique_ptr<StructuralOp> executable;
  std::vector<Type> inputs;
  std::vector<Type> outputs;

  static Result<Body> Of(const Node& node, size_t index, std::string_view name, const StructuralContext& context) {
    UF_ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, node.attributes.Body(name));
    Body body;
    UF_ASSIGN_OR_RETURN(body.executable, context.body(index).In("{}", name));
    for (const Port& port : graph->inputs) body.inputs.push_back(graph->type(port.value));
    for (const Port& port : graph->outputs) body.outputs.push_back(graph->type(port.value));
    return body;
  }

  Result<Buffers> RunTurn(int64_t turn, std::span<const Buffer> arguments, RunControl& control) const {
    return executable->Run(arguments, control).In("turn {}", turn);
  }

  // The stack of an output after no turns. Extents that only a turn could tell are zero.
  Result<Buffer> EmptyStack(size_t output, int64_t axis, std::span<const Buffer> arguments,
                            const Memory& memory) const {
    std::map<SymbolId, int64_t> extents;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].shape || inputs[i].rank() != arguments[i].dims.size()) continue;
      for (size_t at = 0; at < inputs[i].rank(); ++at) {
        if (const std::optional<SymbolId> symbol = inputs[i][at].AsSymbol()) extents[*symbol] = arguments[i].dims[at];
      }
    }
    Extents dims;
    for (const Dim& dim : outputs[output].shape.value_or(Shape())) {
      dims.push_back(std::max<int64_t>(dim.Substitute([&](SymbolId symbol) { return extents[symbol]; }).value(), 0));
    }
    UF_ASSIGN_OR_RETURN(const size_t at, ops::ResolveAxis(outputs[output].shape ? axis : 0, dims.size() + 1));
    dims.insert(dims.begin() + at, 0);
    return Buffer::Allocate(memory, outputs[output].dtype, std::move(dims));
  }
};

class IfOp final : public StructuralOp {
 public:
  IfOp(Body then_branch, Body else_branch) : then_(std::move(then_branch)), else_(std::move(else_branch)) {}

  Result<Buffers> Run(std::span<const Buffer> inputs, RunControl& control) const override {
    UF_ASSIGN_OR_RETURN(const int64_t condition, ScalarOf(inputs[0]));
    return (condition != 0 ? then_ : else_).executable->Run(inputs.subspan(1), control);
  }

 private:
  const Body then_;
  const Body else_;
};

class LoopOp final : public StructuralOp {
 public:
  LoopOp(ops::Loop loop, Body body, const StructuralContext& context)
      : loop_(std::move(loop)), body_(std::move(body)), memory_(context.host_memory), gather_(context.gather) {}

  Result<Buffers> Run(std::span<const Buffer> inputs, RunControl& control) const override {
    const bool has_condition = inputs[1].present();
    UF_ASSIGN_OR_RETURN(const int64_t most_turns, inputs[0].present() ? ScalarOf(inputs[0]) : INT64_MAX);
    UF_ASSIGN_OR_RETURN(int64_t goes_on, has_condition ? ScalarOf(inputs[1]) : 1);

    const size_t first_stacked = 1 + loop_.carried_count;
    Buffers arguments(inputs.begin(), inputs.end());
    const auto carried = std::span(arguments).subspan(ops::Loop::kFirstCarried, loop_.carried_count);
    std::vector<ScanOutput> stacks(body_.outputs.size() - first_stacked, ScanOutput(memory_, gather_));
    arguments[1] = Control(1, 1);
    for (int64_t turn = 0; turn < most_turns && goes_on != 0; ++turn) {
      arguments[0] = Control(0, turn);
      UF_ASSIGN_OR_RETURN(Buffers results, body_.RunTurn(turn, arguments, control));
      if (has_condition) {
        UF_ASSIGN_OR_RETURN(goes_on, ScalarOf(results[0]).In("the condition"));
      }
      std::move(results.begin() + 1, results.begin() + first_stacked, carried.begin());
      for (size_t i = 0; i < stacks.size(); ++i) UF_RETURN_IF_ERROR(stacks[i].Add(results[first_stacked + i]));
    }

    Buffers outputs(carried.begin(), carried.end());
    for (size_t i = 0; i < stacks.size(); ++i) {
      UF_ASSIGN_OR_RETURN(outputs.emplace_back(), stacks[i].empty()
                                                      ? body_.EmptyStack(first_stacked + i, 0, arguments, memory_)
                                                      : stacks[i].Stack(0, /*backwards=*/false, control));
    }
    return outputs;
  }

 private:
  // The turn's number or its condition, with the rank that the body expects.
  Buffer Control(size_t input, int64_t value) const {
    const Type& type = body_.inputs[input];
    Buffer buffer = ScalarBuffer(type.dtype, value);
    buffer.dims.resize(type.shape ? type.rank() : 0, 1);
    return buffer;
  }

  const ops::Loop loop_;
  const Body body_;
  const Memory memory_;
  const DeviceGather& gather_;
};

class ScanOp final : public StructuralOp {
 public:
  using Walks = std::vector<ops::Scan::Walk>;

  ScanOp(ops::Scan scan, Walks input_walks, Walks output_walks, Body body, const StructuralContext& context)
      : scan_(std::move(scan)),
        input_walks_(std::move(input_walks)),
        output_walks_(std::move(output_walks)),
        body_(std::move(body)),
        memory_(context.host_memory),
        gather_(context.gather) {}

  Result<Buffers> Run(std::span<const Buffer> inputs, RunControl& control) const override {
    return scan_.batched ? RunBatch(inputs[0], inputs.subspan(scan_.first_carried()), control)
                         : RunOne(inputs, control);
  }

 private:
  // The extent that some tensors share, each along an axis of its own, which this resolves.
  static Result<int64_t> SharedLength(std::span<const Buffer> tensors, Walks& walks) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      UF_ASSIGN_OR_RETURN(walks[i].axis, ops::ResolveAxis(walks[i].axis, tensors[i].dims.size()));
      if (tensors[i].dims[walks[i].axis] != tensors[0].dims[walks[0].axis]) {
        return InvalidArgument("its inputs have the lengths {} and {}, but need the same",
                               tensors[0].dims[walks[0].axis], tensors[i].dims[walks[i].axis]);
      }
    }
    return tensors[0].dims[walks[0].axis];
  }

  Result<Buffers> RunOne(std::span<const Buffer> inputs, RunControl& control) const {
    const size_t carried = scan_.carried_count;
    const std::span<const Buffer> scanned = inputs.subspan(carried, scan_.scanned_count);
    Walks walks = input_walks_;
    UF_ASSIGN_OR_RETURN(const int64_t turns, SharedLength(scanned, walks));

    Buffers arguments(inputs.begin(), inputs.end());
    std::vector<ScanInput> sources;
    for (size_t i = 0; i < scanned.size(); ++i) {
      UF_ASSIGN_OR_RETURN(ScanInput source, ScanInput::Of(scanned[i], walks[i].axis, memory_, gather_, control));
      sources.push_back(std::move(source));
      arguments[carried + i].dims.erase(arguments[carried + i].dims.begin() + walks[i].axis);  // For EmptyStack().
    }
    std::vector<ScanOutput> stacks(output_walks_.size(), ScanOutput(memory_, gather_));
    for (int64_t turn = 0; turn < turns; ++turn) {
      for (size_t i = 0; i < scanned.size(); ++i) {
        const int64_t index = walks[i].backwards ? turns - 1 - turn : turn;
        UF_ASSIGN_OR_RETURN(arguments[carried + i], sources[i].At(index));
      }
      UF_ASSIGN_OR_RETURN(Buffers results, body_.RunTurn(turn, arguments, control));
      std::move(results.begin(), results.begin() + carried, arguments.begin());
      for (size_t i = 0; i < stacks.size(); ++i) UF_RETURN_IF_ERROR(stacks[i].Add(results[carried + i]));
    }

    Buffers outputs(arguments.begin(), arguments.begin() + carried);
    for (size_t i = 0; i < stacks.size(); ++i) {
      const auto [axis, backwards] = output_walks_[i];
      UF_ASSIGN_OR_RETURN(outputs.emplace_back(), turns == 0 ? body_.EmptyStack(carried + i, axis, arguments, memory_)
                                                             : stacks[i].Stack(axis, backwards, control));
    }
    return outputs;
  }

  // Scans only the first `length` slices, and fills the rest of each stack with zeros.
  Result<Buffers> RunShortened(Buffers arguments, int64_t length, RunControl& control) const {
    const auto scanned = std::span(arguments).subspan(scan_.carried_count, scan_.scanned_count);
    Walks leading(scanned.size());
    UF_ASSIGN_OR_RETURN(const int64_t longest, SharedLength(scanned, leading));
    if (length < 0 || length > longest) return OutOfRange("sequence_lens has {}, but must be 0 to {}", length, longest);
    for (Buffer& input : scanned) {
      UF_ASSIGN_OR_RETURN(input, Cut(input, 0, 0, length, memory_));
    }
    UF_ASSIGN_OR_RETURN(Buffers results, RunOne(arguments, control));
    for (Buffer& stack : std::span(results).subspan(scan_.carried_count)) {
      Extents dims = stack.dims;
      dims[0] = longest - length;
      UF_ASSIGN_OR_RETURN(const Buffer zeros, Buffer::Allocate(memory_, stack.dtype, dims));
      std::fill_n(static_cast<std::byte*>(zeros.data()), CountOf(dims) * SizeOf(zeros.dtype), std::byte{0});
      UF_ASSIGN_OR_RETURN(stack, Concatenate(Buffers{stack, zeros}, 0, memory_));
    }
    return results;
  }

  Result<Buffers> RunBatch(const Buffer& lengths, std::span<const Buffer> inputs, RunControl& control) const {
    const std::span<const Buffer> batched = inputs.first(scan_.carried_count + scan_.scanned_count);
    Walks leading(batched.size());
    UF_ASSIGN_OR_RETURN(const int64_t batch, SharedLength(batched, leading));
    Buffers arguments(inputs.begin(), inputs.end());
    if (batch == 0) return InvalidArgument("the batch is empty, so the shapes of the results are unknown");
    if (lengths.present() && lengths.dims != Extents{batch}) {
      return InvalidArgument("sequence_lens has the shape {}, but needs [{}]", FormatExtents(lengths.dims), batch);
    }
    std::vector<ScanOutput> stacks(body_.outputs.size(), ScanOutput(memory_, gather_));
    for (int64_t item = 0; item < batch; ++item) {
      UF_RETURN_IF_ERROR(control.Check());
      for (size_t i = 0; i < batched.size(); ++i) {
        UF_ASSIGN_OR_RETURN(arguments[i], SliceAt(batched[i], 0, item, memory_));
      }
      UF_ASSIGN_OR_RETURN(
          const Buffers results,
          lengths.present()
              ? RunShortened(arguments, LoadInt(lengths.dtype, lengths.data(), item), control).In("item {}", item)
              : RunOne(arguments, control));
      for (size_t i = 0; i < stacks.size(); ++i) UF_RETURN_IF_ERROR(stacks[i].Add(results[i]));
    }
    Buffers outputs;
    for (const ScanOutput& stack : stacks) {
      UF_ASSIGN_OR_RETURN(outputs.emplace_back(), stack.Stack(0, /*backwards=*/false, control));
    }
    return outputs;
  }

  const ops::Scan scan_;
  const Walks input_walks_;
  const Walks output_walks_;
  const Body body_;
  const Memory memory_;
  const DeviceGather& gather_;
};

}  // namespace

Made MakeIf(const Node& node, const StructuralContext& context) {
  UF_ASSIGN_OR_RETURN(Body then_branch, Body::Of(node, 0, "then_branch", context));
  UF_ASSIGN_OR_RETURN(Body else_branch, Body::Of(node, 1, "else_branch", context));
  return std::make_unique<IfOp>(std::move(then_branch), std::move(else_branch));
}

Made MakeLoop(const Node& node, const StructuralContext& context) {
  UF_ASSIGN_OR_RETURN(ops::Loop loop, ops::Parse<ops::Loop>(node));
  loop.body = nullptr;  // Or its original weights would outlive their packed form.
  UF_ASSIGN_OR_RETURN(Body body, Body::Of(node, 0, "body", context));
  return std::make_unique<LoopOp>(std::move(loop), std::move(body), context);
}

Made MakeScan(const Node& node, const StructuralContext& context) {
  UF_ASSIGN_OR_RETURN(ops::Scan scan, ops::Parse<ops::Scan>(node));
  scan.body = nullptr;
  ScanOp::Walks input_walks(scan.scanned_count);
  for (size_t i = 0; i < input_walks.size(); ++i) {
    UF_ASSIGN_OR_RETURN(input_walks[i], scan.inputs.At(i));
  }
  ScanOp::Walks output_walks(node.outputs.size() - scan.carried_count);
  for (size_t i = 0; i < output_walks.size(); ++i) {
    UF_ASSIGN_OR_RETURN(output_walks[i], scan.outputs.At(i));
  }
  UF_ASSIGN_OR_RETURN(Body body, Body::Of(node, 0, "body", context));
  return std::make_unique<ScanOp>(std::move(scan), std::move(input_walks), std::move(output_walks), std::move(body),
                                  context);
}

}  // namespace upflow::structural
