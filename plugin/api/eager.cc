#include <algorithm>

#include "graph/onnx/old_opsets.h"
#include "graph/onnx/schemas.h"
#include "plugin/api/custom_op.h"
#include "plugin/api/handles.h"
#include "scheduler/device/transfer.h"
#include "scheduler/eager/op.h"
#include "scheduler/eager/op_batch.h"
#include "scheduler/model.h"

using namespace upflow;
using namespace upflow::api;

struct uf_op {
  std::shared_ptr<const Op> op;
  Runtime& runtime() const { return op->options().device->runtime(); }
};

struct uf_queue {
  std::shared_ptr<Device> device;
  std::shared_ptr<OpBatch> batch;  // Null on a host device.
  TaskQueue tasks;
};

struct uf_task {
  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<Task> task;
};

namespace {

constexpr int kDefaultOpset = 23;
constexpr size_t kDefaultCapacity = 1024;
constexpr size_t kMaxOutputs = 1 << 16;

template <class T>
std::vector<T> ItemsOf(const uf_attribute& attribute) {
  return {static_cast<const T*>(attribute.items), static_cast<const T*>(attribute.items) + attribute.count};
}

Result<Attribute> Decode(const uf_attribute& attribute) {
  UF_RETURN_IF_ERROR(ArrayOf("items", static_cast<const char*>(attribute.items), attribute.count).status());
  if (attribute.kind <= UF_ATTRIBUTE_TENSOR && attribute.count != 1)
    return InvalidArgument("its kind takes one item, not {}", attribute.count);
  switch (attribute.kind) {
    case UF_ATTRIBUTE_FLOAT:
      return ItemsOf<float>(attribute)[0];
    case UF_ATTRIBUTE_INT:
      return ItemsOf<int64_t>(attribute)[0];
    case UF_ATTRIBUTE_FLOATS:
      return ItemsOf<float>(attribute);
    case UF_ATTRIBUTE_INTS:
      return ItemsOf<int64_t>(attribute);
    case UF_ATTRIBUTE_STRING:
    case UF_ATTRIBUTE_STRINGS: {
      std::vector<std::string> texts;
      for (const uf_string& text : ItemsOf<uf_string>(attribute)) {
        UF_ASSIGN_OR_RETURN(const auto characters, ArrayOf("a string's data", text.data, text.size));
        texts.emplace_back(characters.begin(), characters.end());
      }
      return attribute.kind == UF_ATTRIBUTE_STRING ? Attribute(texts[0]) : Attribute(texts);
    }
    case UF_ATTRIBUTE_TENSOR: {
      UF_ASSIGN_OR_RETURN(const Buffer* buffer, Await(ItemsOf<uf_tensor*>(attribute)[0]));
      if (buffer->is_sequence()) return InvalidArgument("it needs a tensor, not a sequence");
      UF_ASSIGN_OR_RETURN(const Tensor borrowed, OnHost(*buffer));
      UF_ASSIGN_OR_RETURN(Tensor owned, borrowed.Clone());
      return owned;
    }
    default:
      return InvalidArgument("{} is no UF_ATTRIBUTE kind", attribute.kind);
  }
}

Result<Node> Decode(const uf_op_spec& spec) {
  UF_REQUIRE(spec.name);
  Node node{
      .domain = TextOf(spec.domain) == "ai.onnx" ? "" : TextOf(spec.domain), .op = spec.name, .opset = spec.opset};
  if (node.opset == 0) node.opset = node.domain.empty() ? kDefaultOpset : 1;
  if (spec.output_count > kMaxOutputs)
    return InvalidArgument("output_count is {}, but at most {} work", spec.output_count, kMaxOutputs);
  node.outputs.resize(std::max<size_t>(spec.output_count, 1));
  UF_ASSIGN_OR_RETURN(const auto attributes, ArrayOf("attributes", spec.attributes, spec.attribute_count));
  for (const uf_attribute& attribute : attributes) {
    UF_REQUIRE(attribute.name);
    UF_ASSIGN_OR_RETURN(Attribute value, Decode(attribute).In("the attribute \"{}\"", attribute.name));
    node.attributes.Set(attribute.name, std::move(value));
  }
  onnx::ConvertIntsToFloats(node);
  if (const Status known = onnx::CheckAttributeNames(node); !known.ok()) return InvalidArgument("{}", known.message());
  return node;
}

// Gives `node` its definition if that is a custom one, and returns what a function may need.
Result<ImportOptions> DefineCustom(const Device& device, const uf_op_spec& spec, Node& node) {
  ImportOptions custom;
  UF_ASSIGN_OR_RETURN(const auto custom_ops, ArrayOf("custom_ops", spec.custom_ops, spec.custom_op_count));
  UF_RETURN_IF_ERROR(AddCustomOps(device, custom_ops, custom));
  // Asking the other backends would load them all.
  if (onnx::FindUpgradedOp(node.domain, node.op, node.opset) != nullptr) return ImportOptions();
  const Runtime& runtime = device.runtime();
  for (const DeviceKind& kind : runtime.backends().kinds()) AddOperatorsOf(kind, runtime, custom);
  const auto own = custom.operators.find({node.domain, node.op});
  if (own != custom.operators.end()) node.custom_op = own->second;
  return custom;
}

Status CheckUsable(const uf_queue* queue) {
  UF_REQUIRE(queue);
  return queue->device->runtime().fork_guard().Check();
}

Status CheckCall(const uf_queue* queue, const uf_op* op, size_t output_count) {
  UF_RETURN_IF_ERROR(CheckUsable(queue));
  UF_REQUIRE(op);
  const Node& node = op->op->node();
  if (op->op->options().device != queue->device) {
    return InvalidArgument("{} was created for another device than the queue's, {}", node, queue->device->name());
  }
  if (output_count == node.outputs.size()) return Ok();
  return InvalidArgument("{} was created with {} outputs, but was given {}", node, node.outputs.size(), output_count);
}

// The task of an op: it either makes its outputs, or writes into them.
struct OpCall {
  std::shared_ptr<const Op> op;
  std::vector<FuturePtr> inputs;
  std::vector<FuturePtr> outputs;
  bool makes_outputs;

  Status operator()() const {
    RunControl control;
    control.CancelAtExit();
    const std::vector<Buffer> given = makes_outputs ? std::vector<Buffer>() : CopiesOf(outputs);
    std::vector<Buffer> results(outputs.size());
    const RunOptions options{
        .control = control, .on_this_thread = true, .keep_on_device = true, .output_buffers = given};
    return Publish(op->Run(BuffersOf(inputs), options, results), results);
  }

  std::optional<Status> LaunchIn(OpBatch& batch) const {
    std::vector<Buffer> results(outputs.size());
    const std::optional<Status> status =
        batch.Launch(*op, BuffersOf(inputs), makes_outputs ? std::vector<Buffer>() : CopiesOf(outputs), results);
    return status ? std::optional(Publish(*status, results)) : std::nullopt;
  }

  Status Publish(Status status, std::vector<Buffer>& results) const {
    for (size_t index = 0; makes_outputs && index < results.size(); ++index)
      outputs[index]->buffer() = status.ok() ? std::move(results[index]) : Buffer();
    return status;
  }
};

Status Submit(uf_queue& queue, Task::Work work, const Accesses& accesses, uf_task** out_task,
              Task::Launch launch = nullptr) {
  const auto task = std::make_shared<Task>(std::move(work));
  task->MayLaunch(std::move(launch));
  std::unique_ptr<uf_task> handle;
  if (out_task != nullptr)
    handle = std::make_unique<uf_task>(uf_task{queue.device->runtime().shared_from_this(), task});
  accesses.Submit(queue.tasks, task);
  if (out_task != nullptr) *out_task = handle.release();
  return Ok();
}

Status Submit(uf_queue& queue, OpCall call, uf_task** out_task) {
  // Moving the call leaves its vectors' elements where they are.
  Accesses accesses{.reads = call.inputs};
  (call.makes_outputs ? accesses.makes : accesses.writes) = call.outputs;
  if (queue.batch == nullptr) return Submit(queue, std::move(call), accesses, out_task);
  const auto shared = std::make_shared<const OpCall>(std::move(call));
  return Submit(
      queue, [shared] { return (*shared)(); }, accesses, out_task,
      [shared, batch = queue.batch] { return shared->LaunchIn(*batch); });
}

}  // namespace

uf_error* uf_op_create(uf_device* device, const uf_op_spec* spec, uf_op** out_op) {
  return Create(out_op, [&]() -> Result<uf_op*> {
    UF_REQUIRE(device);
    UF_REQUIRE(spec);
    UF_RETURN_IF_ERROR(device->device->runtime().fork_guard().Check());
    const uf_op_spec given = Widened(spec);
    UF_ASSIGN_OR_RETURN(Node node, Decode(given));
    UF_ASSIGN_OR_RETURN(ImportOptions custom, DefineCustom(*device->device, given, node));
    const CompileOptions options{.device = device->device, .may_fall_back = (given.flags & UF_MODEL_NO_FALLBACK) == 0};
    return new uf_op{std::make_shared<const Op>(std::move(node), options, std::move(custom))};
  });
}

uf_error* uf_op_build_stats(const uf_op* op, uf_build_stats* stats) {
  return Call([&]() -> Status {
    UF_REQUIRE(op);
    return Report(*op->op->options().stats, stats);
  });
}

void uf_op_release(uf_op* op) {
  if (op != nullptr) Release(op, &op->runtime());
}

uf_error* uf_queue_create(uf_device* device, size_t capacity, uf_queue** out_queue) {
  return Create(out_queue, [&]() -> Result<uf_queue*> {
    UF_REQUIRE(device);
    const Runtime& runtime = device->device->runtime();
    UF_RETURN_IF_ERROR(runtime.fork_guard().Check());
    const auto batch = device->device->is_host() ? nullptr : std::make_shared<OpBatch>(device->device);
    return new uf_queue{device->device, batch,
                        TaskQueue({.capacity = capacity != 0 ? capacity : kDefaultCapacity,
                                   .run_inline = runtime.options().inline_tasks,
                                   .batch = batch})};
  });
}

uf_error* uf_queue_run_op(uf_queue* queue, uf_op* op, uf_tensor* const* inputs, size_t input_count,
                          uf_tensor** out_outputs, size_t output_count, uf_task** out_task) {
  if (out_task != nullptr) *out_task = nullptr;
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const auto handles, ArrayOf("out_outputs", out_outputs, output_count));
    std::fill(handles.begin(), handles.end(), nullptr);
    UF_RETURN_IF_ERROR(CheckCall(queue, op, output_count));
    OpCall call{.op = op->op, .makes_outputs = true};
    UF_ASSIGN_OR_RETURN(call.inputs, FuturesOf("inputs", inputs, input_count));
    Status status = Guarded([&] {
      for (uf_tensor*& handle : handles) {
        handle = new uf_tensor{call.outputs.emplace_back(std::make_shared<Future>()), op->runtime().shared_from_this()};
      }
      return Submit(*queue, std::move(call), out_task);
    });
    for (size_t index = 0; !status.ok() && index < output_count; ++index) delete std::exchange(handles[index], nullptr);
    return status;
  });
}

uf_error* uf_queue_launch(uf_queue* queue, uf_op* op, uf_tensor* const* inputs, size_t input_count,
                          uf_tensor* const* outputs, size_t output_count, uf_task** out_task) {
  if (out_task != nullptr) *out_task = nullptr;
  return Call([&]() -> Status {
    UF_RETURN_IF_ERROR(CheckCall(queue, op, output_count));
    OpCall call{.op = op->op, .makes_outputs = false};
    UF_ASSIGN_OR_RETURN(call.inputs, FuturesOf("inputs", inputs, input_count));
    UF_ASSIGN_OR_RETURN(call.outputs, FuturesOf("outputs", outputs, output_count));
    for (const FuturePtr& output : call.outputs) UF_REQUIRE(output);
    return Submit(*queue, std::move(call), out_task);
  });
}

uf_error* uf_queue_call(uf_queue* queue, uf_error* (*callback)(void* user_data), void* user_data, uf_task** out_task) {
  if (out_task != nullptr) *out_task = nullptr;
  return Call([&]() -> Status {
    UF_RETURN_IF_ERROR(CheckUsable(queue));
    UF_REQUIRE(callback);
    const auto work = [callback, user_data] {
      const std::unique_ptr<uf_error, void (*)(uf_error*)> error(callback(user_data), uf_error_free);
      return error != nullptr ? error->status : Ok();
    };
    return Submit(*queue, work, {}, out_task);
  });
}

uf_error* uf_queue_wait(uf_queue* queue) {
  return Call([&]() -> Status {
    UF_RETURN_IF_ERROR(CheckUsable(queue));
    return queue->tasks.Drain();
  });
}

void uf_queue_cancel(uf_queue* queue) {
  uf_error_free(Call([&]() -> Status {
    UF_RETURN_IF_ERROR(CheckUsable(queue));
    queue->tasks.CancelWaiting();
    return Ok();
  }));
}

void uf_queue_release(uf_queue* queue) {
  if (queue != nullptr) Release(queue, &queue->device->runtime());
}

uf_error* uf_task_wait(uf_task* task) {
  return Call([&]() -> Status {
    UF_REQUIRE(task);
    UF_RETURN_IF_ERROR(task->runtime->fork_guard().Check());
    return task->task->Wait();
  });
}

int32_t uf_task_is_done(const uf_task* task) { return task != nullptr && task->task->ended() ? 1 : 0; }

void uf_task_release(uf_task* task) {
  if (task != nullptr) Release(task, task->runtime.get());
}
