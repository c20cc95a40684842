#include "backends/ascend/program/instance.h"

#include "backends/ascend/program/aclnn_launcher.h"

namespace upflow::ascend {
namespace {

class Instance final : public kit::Instance {
 public:
  Instance(const Context& context, Compiler& compiler, Program program, Buffer constants)
      : context_(context),
        program_(std::move(program)),
        constants_(std::move(constants)),
        addresses_(program_.storages.size()),
        reports_(program_.checks.size()) {
    launchers_.reserve(program_.calls.size());
    for (const auto& call : program_.calls) {
      if (const auto* prebuilt = std::get_if<AclnnCall>(&call)) {
        launchers_.emplace_back(std::in_place_type<AclnnLauncher>, context.cann(), program_, *prebuilt);
      } else {
        launchers_.emplace_back(std::in_place_type<CompiledLauncher>, context.cann(), compiler,
                                std::get<CompiledCall>(call));
      }
    }
  }

  ~Instance() override {
    const Context::Scope scope(context_);
    context_.cann().libraries.Warn(scope.status());
    launchers_.clear();
  }

  size_t workspace_size() const override { return program_.workspace_size; }

  Status Launch(const kit::LaunchArgs& args) override {
    auto& stream = static_cast<Stream&>(*args.stream());
    Status status = context_.Inside([&] { return RunCalls(args, stream); });
    if (!status.ok()) stream.NoteFailedLaunch();
    return status;
  }

 private:
  void* AddressOf(const Storage& storage, const kit::LaunchArgs& args) const {
    switch (storage.kind) {
      case Storage::Kind::kValue:
        return args.tensors()[storage.place].data;
      case Storage::Kind::kTemporary:
        return Advance(args.workspace(), storage.place);
      case Storage::Kind::kConstant:
        return Advance(constants_.get(), storage.place);
      case Storage::Kind::kLowest:
        return reports_[storage.place].lowest;
      case Storage::Kind::kHighest:
        return reports_[storage.place].highest;
    }
    return nullptr;
  }

  Status RunCalls(const kit::LaunchArgs& args, Stream& stream) {
    if (program_.HasCompiledCall()) UF_RETURN_IF_ERROR(stream.ReserveForCompiledOperator());
    for (size_t i = 0; i < reports_.size(); ++i) {
      UF_ASSIGN_OR_RETURN(reports_[i], stream.scratchpad().Expect(args.label(), program_.checks[i]));
    }
    for (size_t i = 0; i < addresses_.size(); ++i) addresses_[i] = AddressOf(program_.storages[i], args);
    stream.NoteLaunch(args.label(), addresses_);
    for (auto& launcher : launchers_) {
      if (program_.open_output && &launcher == &launchers_.back()) break;
      UF_RETURN_IF_ERROR(std::visit([&](auto& each) { return each.Run(addresses_, stream); }, launcher));
    }
    return program_.open_output ? CloseOutput(args, stream) : Ok();
  }

  Status CloseOutput(const kit::LaunchArgs& args, Stream& stream) {
    const auto& [value, room] = *program_.open_output;
    Extents dims = room.dims;
    if (room.count() > 0) {
      UF_ASSIGN_OR_RETURN(dims, std::get<AclnnLauncher>(launchers_.back()).RunAndMeasure(addresses_, stream));
    }
    if (dims.size() != room.dims.size() || CountOf(dims) > room.count()) {
      return DeviceFailure("CANN reports a result of {} in room for {}", FormatExtents(dims), FormatExtents(room.dims));
    }
    UF_ASSIGN_OR_RETURN(void* data, args.AllocateOutput(value, dims));
    return stream.Copy(UFB_COPY_ON_DEVICE, data, addresses_[room.storage], CountOf(dims) * SizeOf(room.dtype));
  }

  const Context& context_;
  const Program program_;
  const Buffer constants_;
  std::vector<void*> addresses_;
  std::vector<Scratchpad::Report> reports_;
  std::vector<std::variant<AclnnLauncher, CompiledLauncher>> launchers_;
};

}  // namespace

Result<std::unique_ptr<kit::Instance>> Instantiate(const Context& context, Compiler& compiler, Program program) {
  UF_RETURN_IF_ERROR(compiler.Compile(program));
  Buffer constants;
  if (const size_t size = program.constants.size(); size > 0) {
    UF_ASSIGN_OR_RETURN(constants, context.AllocateScratch(size));
    UF_RETURN_IF_ERROR(context.Inside([&] {
      return context.cann().aclrtMemcpy(constants.get(), size, program.constants.data(), size,
                                        ACL_MEMCPY_HOST_TO_DEVICE);
    }));
  }
  return std::make_unique<Instance>(context, compiler, std::move(program), std::move(constants));
}

Status Probe(const Context& context, const Program& program) {
  return context.Inside([&] {
    for (const auto& call : program.calls) {
      const auto* prebuilt = std::get_if<AclnnCall>(&call);
      if (prebuilt != nullptr) UF_RETURN_IF_ERROR(AclnnLauncher(context.cann(), program, *prebuilt).Probe());
    }
    return Ok();
  });
}

}  // namespace upflow::ascend
