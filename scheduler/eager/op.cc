#include "scheduler/eager/op.h"

#include <algorithm>

#include "graph/base/digest.h"
#include "graph/onnx/loader.h"
#include "graph/onnx/old_opsets.h"
#include "scheduler/device/runtime.h"
#include "scheduler/device/transfer.h"

namespace upflow {
namespace {

constexpr size_t kMaxExecutables = 32;

bool IsPresent(const Buffer* input) { return input != nullptr && input->present(); }

}  // namespace

Op::Op(Node node, const CompileOptions& options, ImportOptions custom)
    : node_(std::move(node)),
      custom_(std::move(custom)),
      definition_(node_.custom_op != nullptr ? FindOp(node_)
                                             : onnx::FindUpgradedOp(node_.domain, node_.op, node_.opset)),
      options_{.device = options.DeviceFor(node_),
               .may_fall_back = options.may_fall_back,
               .may_fuse = options.may_fuse,
               .may_defer = definition_ == nullptr,
               .stats = options.stats} {}

Op::Op(const Plan& plan, const Step& step, const CompileOptions& options)
    : Op(plan.graph.nodes[step.nodes[0]], options) {
  for (const SlotId slot : step.inputs) {
    is_constant_.push_back(slot != kNoSlot && plan.slots[plan.slots[slot].root].constant != nullptr);
    has_filters_ |= is_constant_.back() && plan.graph.type(plan.slots[slot].value).shape.value_or(Shape()).size() > 2;
  }
}

Status Op::Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const {
  UF_ASSIGN_OR_RETURN(const Extent extent, PreferredExtent(inputs));
  UF_ASSIGN_OR_RETURN(std::shared_ptr<const Executable> executable, ExecutableFor(inputs, extent));
  if (executable == nullptr) {
    UF_ASSIGN_OR_RETURN(executable, ExecutableFor(inputs, Extent::kExact));
  }
  if (executable->plan().inputs.size() == inputs.size() && executable->plan().outputs.size() == outputs.size()) {
    return executable->Run(inputs, options, outputs);
  }
  std::vector<const Buffer*> present;
  std::copy_if(inputs.begin(), inputs.end(), std::back_inserter(present), IsPresent);
  std::vector<Buffer> results(executable->plan().outputs.size());
  UF_RETURN_IF_ERROR(executable->Run(present, options, results));
  for (size_t index = 0, next = 0; index < outputs.size() && next < results.size(); ++index) {
    if (node_.outputs[index] != kNoValue) outputs[index] = std::move(results[next++]);
  }
  return Ok();
}

Result<std::vector<Buffer>> Op::Run(std::span<const Buffer> inputs, RunControl& control) const {
  std::vector<Buffer> outputs(node_.outputs.size());
  Status status = Run(PointersTo(inputs), {.control = control, .nested = true}, outputs);
  if (status.ok()) return outputs;
  // The step that this is names the node again.
  const std::string label = ToString(node_) + ": ";
  return status.message().starts_with(label) ? Status(status.code(), status.message().substr(label.size())) : status;
}

std::shared_ptr<const Executable> Op::PlainExecutableFor(std::span<const Buffer* const> inputs) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!IsPresent(inputs[index]) || (definition_ != nullptr && definition_->IsShapedBy(index))) return nullptr;
  }
  Result<std::shared_ptr<const Executable>> executable = ExecutableFor(inputs, Extent::kAny);
  if (executable.ok() && *executable == nullptr) executable = ExecutableFor(inputs, Extent::kExact);
  const bool is_plain = executable.ok() && (*executable)->plan().inputs.size() == inputs.size() &&
                        (*executable)->plan().outputs.size() == node_.outputs.size();
  return is_plain ? *executable : nullptr;
}

// How filters are best packed depends on the size of the image. Most models only ever get one, so the first gets a
// executable of its own.
Result<Op::Extent> Op::PreferredExtent(std::span<const Buffer* const> inputs) const {
  if (!has_filters_) return Extent::kAny;
  UF_ASSIGN_OR_RETURN(const Extents key, KeyOf(inputs, Extent::kExact));
  const std::scoped_lock lock(mutex_);
  if (first_key_.empty()) first_key_ = key;
  return key == first_key_ ? Extent::kExact : Extent::kAny;
}

Result<std::shared_ptr<const Executable>> Op::ExecutableFor(std::span<const Buffer* const> inputs,
                                                            Extent extent) const {
  UF_ASSIGN_OR_RETURN(Extents key, KeyOf(inputs, extent));
  std::unique_lock lock(mutex_);
  const auto known =
      std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.key == key; });
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
    return known->executable;
  }
  lock.unlock();

  // A device may take with exact extents what it leaves with unknown ones, so only that attempt may fall back.
  CompileOptions options = options_;
  options.may_fall_back_at_load = extent == Extent::kExact;
  Result<Graph> graph = GraphFor(inputs, extent);
  const OpCompiler compiler(options);
  Result<std::unique_ptr<Executable>> compiled =
      graph.ok() ? Executable::Compile(*std::move(graph), options, &compiler) : graph.status();
  const ErrorCode code = compiled.status().code();
  const bool needs_extents =
      extent == Extent::kAny && (code == ErrorCode::kUnsupported || code == ErrorCode::kInvalidModel);
  if (code == ErrorCode::kInvalidModel && !needs_extents)
    return Status(ErrorCode::kInvalidArgument, compiled.status().message());
  if (!needs_extents) UF_RETURN_IF_ERROR(compiled.status());
  std::shared_ptr<const Executable> executable = needs_extents ? nullptr : *std::move(compiled);
  if (executable != nullptr) ReportFallbacks(executable->plan());

  lock.lock();
  entries_.push_front({.key = std::move(key), .executable = executable});
  if (entries_.size() > kMaxExecutables) entries_.pop_back();
  return executable;
}

Result<Extents> Op::KeyOf(std::span<const Buffer* const> inputs, Extent extent) const {
  Extents key;
  key.reserve(16);
  key.push_back(static_cast<int64_t>(extent));
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!IsPresent(inputs[index])) {
      key.push_back(-1);
      continue;
    }
    const Buffer& input = *inputs[index];
    key.push_back(static_cast<int64_t>(input.dtype) | (input.is_sequence() ? 1 << 8 : 0) | std::ssize(input.dims) << 9);
    if (input.is_sequence()) continue;
    if (extent == Extent::kExact || (definition_ != nullptr && definition_->ReadsValueOf(index))) {
      key.insert(key.end(), input.dims.begin(), input.dims.end());
    }
    if (definition_ == nullptr || !definition_->IsShapedBy(index)) continue;
    UF_ASSIGN_OR_RETURN(const Tensor value, OnHost(input));
    const Digest digest = DigestOf({value.data(), value.byte_size()});
    key.insert(key.end(), {static_cast<int64_t>(digest.high), static_cast<int64_t>(digest.low)});
  }
  return key;
}

Result<Graph> Op::GraphFor(std::span<const Buffer* const> inputs, Extent extent) const {
  Graph graph;
  Node node = node_;
  node.inputs.assign(inputs.size(), kNoValue);
  std::vector<Type> types(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!IsPresent(inputs[index])) continue;
    const Buffer& input = *inputs[index];
    Type& type = types[index] = {.dtype = input.dtype, .shape = ShapeOf(input.dims)};
    if (input.is_sequence()) {
      type = {.dtype = input.dtype, .kind = Kind::kSequence};
    } else if (extent == Extent::kAny && (definition_ == nullptr || !definition_->ReadsValueOf(index))) {
      for (Dim& dim : *type.shape) dim = graph.NewSymbol();
    }
    const std::string name = fmt::format("input {}", index);
    node.inputs[index] = graph.AddValue({.name = name, .type = type});
    graph.inputs.push_back({.name = name, .value = node.inputs[index]});
    if (index < is_constant_.size() && is_constant_[index] && !input.is_sequence()) {
      UF_ASSIGN_OR_RETURN(Tensor weights, OnHost(input));
      node.inputs[index] = graph.AddConstant(name, std::move(weights));
      continue;
    }
    if (definition_ == nullptr || !definition_->IsShapedBy(index)) continue;
    UF_ASSIGN_OR_RETURN(const Tensor borrowed, OnHost(input));
    UF_ASSIGN_OR_RETURN(Tensor value, borrowed.Clone());
    node.inputs[index] = graph.AddConstant(name, std::move(value));
  }
  for (ValueId& output : node.outputs) {
    if (output == kNoValue) continue;
    const std::string name = fmt::format("output {}", graph.outputs.size());
    output = graph.AddValue({.name = name});
    graph.outputs.push_back({.name = name, .value = output});
  }
  if (definition_ == nullptr) return ExpandOnnxFunction(node, types, custom_).In("{}", node);
  UF_RETURN_IF_ERROR(onnx::Upgrade(graph, node).In("{}", node_));
  UF_RETURN_IF_ERROR(InferNode(graph, node));
  graph.nodes.push_back(std::move(node));
  return graph;
}

}  // namespace upflow
