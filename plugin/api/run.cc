#include <algorithm>
#include <array>

#include "plugin/api/model.h"
#include "plugin/api/reports.h"

using namespace upflow;
using namespace upflow::api;

struct uf_run {
  // What the run's task writes.
  struct Outcome {
    explicit Outcome(const uf_run_options& options)
        : control(options.timeout_seconds, (options.flags & UF_RUN_PROFILE) != 0) {
      control.CancelWhen(options.should_cancel, options.cancel_user_data);
      control.CancelAtExit();
    }
    RunControl control;
    std::vector<Buffer> outputs;
  };

  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<Outcome> outcome;
  std::vector<FuturePtr> output_buffers;
  std::shared_ptr<Task> task;
};

namespace {

// An array that is on the stack when it is short, as a small model's whole run takes about as long as a few mallocs.
template <class T>
class ShortArray {
 public:
  explicit ShortArray(size_t size) : long_(size > kShort ? size : 0), size_(size) {}
  std::span<T> items() { return {size_ > kShort ? long_.data() : short_.data(), size_}; }

 private:
  static constexpr size_t kShort = 4;
  std::array<T, kShort> short_{};
  std::vector<T> long_;
  size_t size_;
};

Status CheckCall(const uf_model* model, size_t input_count) {
  UF_REQUIRE(model);
  UF_RETURN_IF_ERROR(model->runtime->fork_guard().Check());
  if (input_count == model->inputs.size()) return Ok();
  std::vector<std::string_view> names;
  for (const Port& port : model->executable->plan().graph.inputs) names.push_back(port.name);
  return InvalidArgument("{} takes {} inputs ({}), but was given {}", model->name, names.size(), Joined(names),
                         input_count);
}

Result<uf_run_options> Decode(const uf_run_options* options) {
  const uf_run_options given = Widened(options);
  // Taking what is left of a deadline that has passed for no timeout would be the opposite of what was meant.
  if (given.timeout_seconds >= 0) return given;
  return InvalidArgument("timeout_seconds is {}, but must be positive, or 0 for none", given.timeout_seconds);
}

Result<std::vector<FuturePtr>> OutputBuffersOf(const uf_model& model, const uf_run_options& options) {
  return FuturesOf("output_buffers", options.output_buffers,
                   options.output_buffers != nullptr ? model.outputs.size() : 0);
}

Status Execute(const Executable& executable, std::span<const Buffer* const> inputs, uint32_t flags,
               std::span<const FuturePtr> output_buffers, RunControl& control, std::span<Buffer> outputs) {
  const std::vector<Buffer> given = CopiesOf(output_buffers);
  return executable.Run(
      inputs, {.control = control, .keep_on_device = (flags & UF_RUN_KEEP_ON_DEVICE) != 0, .output_buffers = given},
      outputs);
}

// The caller gets the error at once, so it is not left on the tensors, which a refused run has not even touched.
Status WriteInTurn(std::span<const FuturePtr> tensors, const Task::Work& write, const StopCheck& should_stop) {
  Status status;
  const auto work = [&] {
    status = write();
    return Ok();
  };
  UF_RETURN_IF_ERROR(Accesses{.writes = tensors}.RunHere(work, should_stop));
  return status;
}

// An output that was written into the caller's tensor is that tensor.
uf_tensor* OutputHandle(Buffer output, size_t index, std::span<const FuturePtr> output_buffers,
                        const std::shared_ptr<Runtime>& runtime) {
  if (output_buffers.empty() || output_buffers[index] == nullptr) return NewTensor(std::move(output), runtime);
  return new uf_tensor{.future = output_buffers[index], .runtime = runtime};
}

Status Wait(const uf_run* run) {
  UF_REQUIRE(run);
  UF_RETURN_IF_ERROR(run->runtime->fork_guard().Check());
  return run->task->Wait();
}

}  // namespace

uf_error* uf_model_run(uf_model* model, uf_tensor* const* inputs, size_t input_count, const uf_run_options* options,
                       uf_tensor** out_outputs, size_t output_count) {
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const auto handles, ArrayOf("out_outputs", out_outputs, output_count));
    std::fill(handles.begin(), handles.end(), nullptr);
    UF_RETURN_IF_ERROR(CheckCall(model, input_count));
    UF_RETURN_IF_ERROR(ArrayOf("inputs", inputs, input_count).status());
    UF_ASSIGN_OR_RETURN(const uf_run_options given, Decode(options));
    UF_ASSIGN_OR_RETURN(const std::vector<FuturePtr> output_buffers, OutputBuffersOf(*model, given));
    RunControl control(given.timeout_seconds);
    control.CancelWhen(given.should_cancel, given.cancel_user_data);
    const StopCheck should_stop = [&control] { return control.Check(); };
    ShortArray<const Buffer*> buffers(input_count);
    for (size_t index = 0; index < input_count; ++index) {
      if (inputs[index] == nullptr) continue;
      UF_ASSIGN_OR_RETURN(buffers.items()[index], Await(inputs[index], should_stop));
    }

    ShortArray<Buffer> outputs(output_count);
    const auto run = [&] {
      return Execute(*model->executable, buffers.items(), given.flags, output_buffers, control, outputs.items());
    };
    UF_RETURN_IF_ERROR(
        (output_buffers.empty() ? run() : WriteInTurn(output_buffers, run, should_stop)).In("{}", model->name));

    ShortArray<std::unique_ptr<uf_tensor>> made(output_count);
    for (size_t index = 0; index < output_count; ++index) {
      made.items()[index].reset(OutputHandle(std::move(outputs.items()[index]), index, output_buffers, model->runtime));
    }
    for (size_t index = 0; index < output_count; ++index) handles[index] = made.items()[index].release();
    return Ok();
  });
}

uf_error* uf_model_start(uf_model* model, uf_tensor* const* inputs, size_t input_count, const uf_run_options* options,
                         uf_run** out_run) {
  return Create(out_run, [&]() -> Result<uf_run*> {
    UF_RETURN_IF_ERROR(CheckCall(model, input_count));
    UF_ASSIGN_OR_RETURN(const uf_run_options given, Decode(options));
    auto run = std::make_unique<uf_run>(uf_run{model->runtime, std::make_shared<uf_run::Outcome>(given)});
    UF_ASSIGN_OR_RETURN(const std::vector<FuturePtr> reads, FuturesOf("inputs", inputs, input_count));
    UF_ASSIGN_OR_RETURN(run->output_buffers, OutputBuffersOf(*model, given));
    run->outcome->outputs.resize(model->outputs.size());

    const auto work = [executable = model->executable, name = model->name, reads, writes = run->output_buffers,
                       outcome = run->outcome, flags = given.flags]() -> Status {
      UF_RETURN_IF_ERROR(outcome->control.Check());
      return Execute(*executable, BuffersOf(reads), flags, writes, outcome->control, outcome->outputs).In("{}", name);
    };
    const auto report = [given](const Status& status) {
      const uf_error error{status};
      if (given.on_done != nullptr) given.on_done(given.done_user_data, status.ok() ? nullptr : &error);
    };
    run->task = std::make_shared<Task>(work, report);
    run->task->StopWhen([outcome = run->outcome] { return outcome->control.Check(); });
    TaskQueue& drivers = model->runtime->drivers(model->executable->plan().blocks_on != nullptr);
    Accesses{.reads = reads, .writes = run->output_buffers}.Submit(drivers, run->task);
    return run.release();
  });
}

uf_error* uf_run_wait(uf_run* run) {
  return Call([&] { return Wait(run); });
}

int32_t uf_run_is_done(const uf_run* run) { return run != nullptr && run->task->ended() ? 1 : 0; }

void uf_run_cancel(uf_run* run) {
  if (run != nullptr) run->outcome->control.Cancel();
}

uf_error* uf_run_output(uf_run* run, size_t index, uf_tensor** out_output) {
  return Create(out_output, [&]() -> Result<uf_tensor*> {
    UF_RETURN_IF_ERROR(Wait(run));
    const std::vector<Buffer>& outputs = run->outcome->outputs;
    if (index >= outputs.size())
      return OutOfRange("the index is {}, but the model has {} outputs", index, outputs.size());
    return OutputHandle(outputs[index], index, run->output_buffers, run->runtime);
  });
}

uf_error* uf_run_profile(uf_run* run, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    UF_RETURN_IF_ERROR(Wait(run));
    if (!run->outcome->control.profiles()) return InvalidArgument("the run was started without UF_RUN_PROFILE");
    return new uf_bytes{ProfileReport(run->outcome->control.profile())};
  });
}

void uf_run_release(uf_run* run) {
  if (run != nullptr) Release(run, run->runtime.get());
}
