// Runs another family's float32 kernel for a node of 16-bit floats, between conversions of its operands.

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/loop_nest.h"
#include "backends/cpu/generic/term.h"

namespace upflow::cpu {
namespace {

Routine CastRoutine(Codegen& codegen, DType from, DType to) {
  FormulaBuilder f;
  f.Write(f.Read(from, Access::kDense).As(to));
  return {.code = codegen.Code(f.formula()), .accesses = {Access::kDense, Access::kDense}, .cost = 6};
}

// From buffer 0 to buffer 1.
LoopNest CastNest(kit::Host host, const Routine& routine, int64_t count) {
  const View operands[] = {View::Dense(0, {count}), View::Dense(1, {count})};
  return {routine, operands, {}, static_cast<int>(host.thread_count())};
}

// The workspace holds the float32 tensors, and then the inner kernel's own.
class Instance final : public kit::Instance {
 public:
  Instance(kit::Host host, ValueId result) : host_(host), result_(result) {}

  void AddCast(ValueId value, const Routine& routine, int64_t count) {
    casts_.push_back({value, wide_bytes_, CastNest(host_, routine, count)});
    wide_bytes_ += WholeCacheLines(count * sizeof(float));
  }
  void SetInner(std::unique_ptr<kit::Instance> inner) { inner_ = std::move(inner); }

  size_t workspace_size() const override { return wide_bytes_ + inner_->workspace_size(); }

  Status Launch(const kit::LaunchArgs& args) override {
    auto* workspace = static_cast<std::byte*>(args.workspace());
    tensors_.assign(args.tensors().begin(), args.tensors().end());
    for (const Cast& cast : casts_) {
      tensors_[cast.value].data = workspace + cast.offset;
      tensors_[cast.value].dtype = UFB_FLOAT32;
      if (cast.value != result_) UF_RETURN_IF_ERROR(cast.Run(host_, args.tensors(), tensors_));
    }
    const ufb_launch_args inner = {.struct_size = sizeof inner,
                                   .tensors = tensors_.data(),
                                   .tensor_count = tensors_.size(),
                                   .workspace = workspace + wide_bytes_,
                                   .label = args.label()};
    UF_RETURN_IF_ERROR(inner_->Launch(kit::LaunchArgs(inner)));
    return casts_.back().Run(host_, tensors_, args.tensors());
  }

 private:
  struct Cast {
    ValueId value;
    size_t offset;
    LoopNest nest;

    Status Run(kit::Host host, kit::Tensors from, kit::Tensors to) const {
      const void* buffers[] = {from[value].data, to[value].data};
      return nest.Run(host, buffers);
    }
  };

  kit::Host host_;
  ValueId result_;
  std::vector<Cast> casts_;  // That of the result is last.
  size_t wide_bytes_ = 0;
  std::unique_ptr<kit::Instance> inner_;
  std::vector<ufb_tensor> tensors_;
};

class Kernel final : public kit::Kernel {
 public:
  Kernel(const kit::KernelSpec& spec, Codegen& codegen, std::unique_ptr<kit::Kernel> inner)
      : host_(codegen.host()),
        uses_(spec.uses),
        result_(spec.graph.nodes[0].outputs[0]),
        widen_(CastRoutine(codegen, spec.graph.type(result_).dtype, DType::kFloat32)),
        narrow_(CastRoutine(codegen, DType::kFloat32, spec.graph.type(result_).dtype)),
        inner_(std::move(inner)) {}

  Status Pack(ValueId value, const Tensor& constant, const kit::Reserve& reserve) const override {
    UF_ASSIGN_OR_RETURN(const Tensor wide, Tensor::Allocate(DType::kFloat32, constant.dims()));
    const void* buffers[] = {constant.data(), wide.data()};
    UF_RETURN_IF_ERROR(CastNest(host_, widen_, wide.count()).Run(host_, buffers));
    return inner_->Pack(value, wide, reserve);
  }

  InstanceResult Resize(kit::Tensors tensors) const override {
    auto instance = std::make_unique<Instance>(host_, result_);
    std::vector<ufb_tensor> wide(tensors.begin(), tensors.end());
    for (ValueId value = 0; value < std::ssize(wide); ++value) {
      wide[value].dtype = UFB_FLOAT32;
      if (value != result_ && uses_[value] != UFB_USE_PACKED) {
        instance->AddCast(value, widen_, CountOf(kit::DimsOf(wide[value])));
      }
    }
    instance->AddCast(result_, narrow_, CountOf(kit::DimsOf(wide[result_])));
    UF_ASSIGN_OR_RETURN(std::unique_ptr<kit::Instance> inner, inner_->Resize(wide));
    instance->SetInner(std::move(inner));
    return instance;
  }

 private:
  kit::Host host_;
  std::vector<uint32_t> uses_;
  ValueId result_;
  Routine widen_;
  Routine narrow_;
  std::unique_ptr<kit::Kernel> inner_;
};

// The note names the other family, and the bindings are those that it would ask for.
Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const DType dtype = planner.type(node.inputs[0]).dtype;
  if (dtype != DType::kFloat16 && dtype != DType::kBfloat16) {
    return Unsupported("its type is {}, not a 16-bit float", dtype);
  }
  const ValueId weights = node.inputs[1];
  if (!StaticExtents(*planner.type(weights).shape) || weights == node.inputs[0]) {
    return Unsupported("its weights must have a fixed shape, and differ from its input");
  }
  kit::Claim claim{.nodes = {id}, .recipe = "conv"};
  claim.Bind(node.inputs[0], UFB_USE_DEVICE, Layout::kNhwc);
  claim.Bind(node.outputs[0], UFB_USE_DEVICE, Layout::kNhwc);
  if (planner.graph().constant(weights) != nullptr) claim.Bind(weights, UFB_USE_PACKED);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  kit::KernelSpec wide = spec;
  wide.recipe = NoteOf(spec);
  for (Value& value : wide.graph.values) value.type.dtype = DType::kFloat32;
  UF_ASSIGN_OR_RETURN(const Family* family, FamilyOf(wide));
  UF_ASSIGN_OR_RETURN(std::unique_ptr<kit::Kernel> inner, family->make(wide, codegen));
  return std::make_unique<Kernel>(spec, codegen, std::move(inner));
}

}  // namespace

const Family kWidened = {.name = "widened", .ops = "Conv", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
