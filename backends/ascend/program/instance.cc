#include "backends/ascend/program/instance.h"

#include <algorithm>

#include "backends/ascend/program/aclnn_launcher.h"

namespace upflow::ascend {
namespace {

template <class Integer>
Status JudgeAll(const BoundsCheck& bounds, const Array& integers, const void* storage) {
  const auto [lowest, highest] =
      std::ranges::minmax(std::span(static_cast<const Integer*>(storage) + integers.offset, integers.count()));
  return bounds.Judge(lowest, highest);
}

bool IsSkippedInPlace(const AclnnCall& call, Addresses addresses) {
  return call.traits.is_skipped_in_place && addresses[std::get<Out>(call.arguments[0]).array.storage] ==
                                                addresses[std::get<Array>(call.arguments[1]).storage];
}

// A program with its constants on the device, and a launcher for each call. Use it inside the context.
class LoadedProgram {
 public:
  static Result<std::unique_ptr<LoadedProgram>> Load(const Context& context, Compiler& compiler, Program program) {
    Buffer constants;
    if (const size_t size = program.constants.size(); size > 0) {
      UF_ASSIGN_OR_RETURN(constants, context.AllocateScratch(size));
      context.meter().Add(&ufb_activity::bytes_to_device, size);
      UF_RETURN_IF_ERROR(context.Inside([&] {
        return context.cann().aclrtMemcpy(constants.get(), size, program.constants.data(), size,
                                          ACL_MEMCPY_HOST_TO_DEVICE);
      }));
    }
    return std::make_unique<LoadedProgram>(context.cann(), compiler, std::move(program), std::move(constants));
  }

  LoadedProgram(const Cann& cann, Compiler& compiler, Program program, Buffer constants)
      : program_(std::move(program)),
        constants_(std::move(constants)),
        addresses_(program_.storages.size()),
        reports_(program_.checks.size()) {
    launchers_.reserve(program_.calls.size());
    for (const AnyCall& call : program_.calls) {
      if (const auto* prebuilt = std::get_if<AclnnCall>(&call)) {
        launchers_.emplace_back(std::in_place_type<AclnnLauncher>, cann, program_, *prebuilt);
      } else {
        launchers_.emplace_back(std::in_place_type<CompiledLauncher>, cann, compiler, std::get<CompiledCall>(call));
      }
    }
  }

  size_t workspace_size() const { return program_.workspace_size; }
  // The call at which Run() failed, if it was at one.
  const AnyCall* failed_call() const { return failed_call_; }

  Status Update(kit::Tensors tensors) {
    if (!program_.update) return Unsupported("its calls depend on these values");
    UF_ASSIGN_OR_RETURN(const Extents list, program_.update(tensors));
    for (AnyCall& any : program_.calls) {
      auto* call = std::get_if<AclnnCall>(&any);
      if (call != nullptr && call->traits.updated_argument) call->arguments[*call->traits.updated_argument] = list;
    }
    ++version_;
    return Ok();
  }

  Status Run(const kit::LaunchArgs& args, void* workspace, Stream& stream) {
    failed_call_ = nullptr;
    if (program_.HasCompiledCall() && !stream.is_capturing()) UF_RETURN_IF_ERROR(stream.ReserveForCompiledOperator());
    is_left_out_.assign(launchers_.size(), false);
    for (size_t check = 0; check < reports_.size(); ++check) UF_RETURN_IF_ERROR(PrepareCheck(check, args, stream));
    for (size_t i = 0; i < addresses_.size(); ++i) addresses_[i] = AddressOf(program_.storages[i], args, workspace);
    stream.NoteLaunch(args.label(), addresses_);
    for (const ValueId output : program_.outputs) stream.NoteWrite(args.tensors()[output].data);
    for (size_t call = 0; call < launchers_.size(); ++call) {
      if (program_.open_output && call + 1 == launchers_.size()) break;
      if (!is_left_out_[call]) UF_RETURN_IF_ERROR(Queue(call, stream));
    }
    return program_.open_output ? CloseOutput(args, stream) : Ok();
  }

 private:
  void* AddressOf(const Storage& storage, const kit::LaunchArgs& args, void* workspace) const {
    switch (storage.kind) {
      case Storage::Kind::kValue:
        return Advance(args.tensors()[storage.place].data, storage.offset);
      case Storage::Kind::kTemporary:
        return Advance(workspace, storage.place);
      case Storage::Kind::kConstant:
        return Advance(constants_.get(), storage.place);
      case Storage::Kind::kLowest:
        return reports_[storage.place].lowest;
      case Storage::Kind::kHighest:
        return reports_[storage.place].highest;
    }
    return nullptr;
  }

  // Judges the integers here if the host has them, and else has the device report their bounds.
  Status PrepareCheck(size_t number, const kit::LaunchArgs& args, Stream& stream) {
    const Program::Check& check = program_.checks[number];
    const Storage* input = check.input ? &program_.storages[check.input->storage] : nullptr;
    const void* address = input != nullptr ? args.tensors()[input->place].data : nullptr;
    if (input == nullptr || stream.UploadedTo(address, input->size) == nullptr) {
      UF_ASSIGN_OR_RETURN(reports_[number], stream.scratchpad().Expect(args.label(), check.bounds));
      return Ok();
    }
    std::fill(is_left_out_.begin() + check.begin, is_left_out_.begin() + check.end, true);
    reports_[number] = {};
    const auto judge = [&check, address, input](const Stream& on) {
      const void* integers = on.UploadedTo(address, input->size);
      if (integers == nullptr) return Unsupported("its indices came from the host only when it was captured");
      return (check.input->dtype == DType::kInt32 ? JudgeAll<int32_t> : JudgeAll<int64_t>)(check.bounds, *check.input,
                                                                                           integers);
    };
    if (!stream.is_capturing()) return judge(stream);
    stream.BeforeReplay([judge, label = std::string(args.label() != nullptr ? args.label() : "a kernel")](Stream& on) {
      return judge(on).In("{}", label);
    });
    return Ok();
  }

  Status RunCall(size_t call, Addresses addresses, Stream& stream) {
    Status status = std::visit([&](auto& launcher) { return launcher.Run(addresses, stream); }, launchers_[call]);
    if (!status.ok()) failed_call_ = &program_.calls[call];
    return status;
  }

  Status Queue(size_t call, Stream& stream) {
    const auto* prebuilt = std::get_if<AclnnCall>(&program_.calls[call]);
    if (prebuilt != nullptr && IsSkippedInPlace(*prebuilt, addresses_)) return Ok();
    if (stream.is_capturing() && prebuilt != nullptr && prebuilt->traits.updated_argument) {
      UF_RETURN_IF_ERROR(stream.CaptureUpdatable(
          [this, call, addresses = addresses_](Stream& on) { return RunCall(call, addresses, on); }, version_));
      // Between two parts of a replay it would be too late for another route.
      if (!stream.can_update_tasks())
        stream.BeforeReplay([this, call](Stream&) { return std::get<AclnnLauncher>(launchers_[call]).Probe(); });
      return Ok();
    }
    // No production caller captures compiled operators.
    if (!stream.is_capturing() || (prebuilt != nullptr && !prebuilt->IsRandom()))
      return RunCall(call, addresses_, stream);
    return stream.Defer([this, call, prebuilt, addresses = addresses_](Stream& on) {
      if (prebuilt == nullptr) UF_RETURN_IF_ERROR(on.ReserveForCompiledOperator());
      return RunCall(call, addresses, on);
    });
  }

  Status CloseOutput(const kit::LaunchArgs& args, Stream& stream) {
    const auto& [value, room, rows] = *program_.open_output;
    Extents dims = room.dims;
    if (room.count() > 0) {
      failed_call_ = &program_.calls.back();
      UF_ASSIGN_OR_RETURN(dims, std::get<AclnnLauncher>(launchers_.back()).RunAndMeasure(addresses_, stream));
      failed_call_ = nullptr;
    }
    if (dims.size() != room.dims.size() || CountOf(dims) > room.count()) {
      return DeviceFailure("CANN reports a result of {} in room for {}", FormatExtents(dims), FormatExtents(room.dims));
    }
    const Array& source = rows ? rows : room;
    if (rows) dims = {dims.back(), rows.dims[1]};
    UF_ASSIGN_OR_RETURN(void* data, args.AllocateOutput(value, dims));
    return stream.Copy(UFB_COPY_ON_DEVICE, data, addresses_[source.storage], CountOf(dims) * SizeOf(source.dtype));
  }

  Program program_;
  uint64_t version_ = 0;  // Of its updated argument.
  const Buffer constants_;
  std::vector<void*> addresses_;
  std::vector<Scratchpad::Report> reports_;
  std::vector<bool> is_left_out_;  // By call.
  std::vector<std::variant<AclnnLauncher, CompiledLauncher>> launchers_;
  const AnyCall* failed_call_ = nullptr;
};

class Instance final : public kit::Instance {
 public:
  Instance(const Context& context, Compiler& compiler, Refusals& refusals, ProgramSource source)
      : context_(context), compiler_(compiler), refusals_(refusals), source_(std::move(source)) {}

  ~Instance() override {
    const Context::Scope scope(context_);
    context_.cann().libraries.Warn(scope.status());
    routes_.clear();
  }

  Status AddRoute(kit::Tensors tensors) {
    UF_ASSIGN_OR_RETURN(Program program, source_(tensors));
    Route route;
    if (!routes_.empty() && program.workspace_size > workspace_size()) {
      UF_ASSIGN_OR_RETURN(route.own_workspace, context_.AllocateScratch(program.workspace_size));
    }
    UF_ASSIGN_OR_RETURN(route.program, LoadedProgram::Load(context_, compiler_, std::move(program)));
    routes_.push_back(std::move(route));
    return Ok();
  }

  size_t workspace_size() const override { return routes_.front().program->workspace_size(); }

  Status Update(kit::Tensors tensors) override { return routes_.back().program->Update(tensors); }

  Status Launch(const kit::LaunchArgs& args) override {
    auto& stream = static_cast<Stream&>(*args.stream());
    const Context::Scope scope(context_);
    UF_RETURN_IF_ERROR(scope.status());
    while (true) {
      const auto& [program, own_workspace] = routes_.back();
      const size_t earlier_reports = stream.scratchpad().expected();
      Status status = program->Run(args, own_workspace ? own_workspace.get() : args.workspace(), stream);
      if (status.ok()) return status;
      stream.scratchpad().KeepReports(earlier_reports);
      // What is captured has run before, so there it is the capture that CANN refuses.
      if (status.code() != ErrorCode::kUnsupported || program->failed_call() == nullptr || stream.is_capturing()) {
        return status;
      }
      refusals_.Note(*program->failed_call(), status);
      UF_RETURN_IF_ERROR(AddRoute(args.tensors()));
    }
  }

 private:
  struct Route {
    std::unique_ptr<LoadedProgram> program;
    Buffer own_workspace;  // If it needs more than the runtime has planned for the first.
  };

  const Context& context_;
  Compiler& compiler_;
  Refusals& refusals_;
  const ProgramSource source_;
  std::vector<Route> routes_;  // The last is in use. Queued work may still read the constants of the others.
};

}  // namespace

Result<std::unique_ptr<kit::Instance>> Instantiate(const Context& context, Compiler& compiler, Refusals& refusals,
                                                   ProgramSource source, kit::Tensors tensors) {
  auto instance = std::make_unique<Instance>(context, compiler, refusals, std::move(source));
  UF_RETURN_IF_ERROR(instance->AddRoute(tensors));
  return instance;
}

}  // namespace upflow::ascend
