#pragma once

// UF_ACLNN(name, types of the first tensor, planner) defines both phases of an operator. The planner's parameters
// mirror the C declaration, which is checked, and their types say how each argument is used:
//
//   UF_ACLNN(aclnnMul, kStandard, [](In self, In other, Out out) { return out.Takes(self * other); });

#include "backends/ascend/emulator/aclnn/plan.h"
#include "backends/ascend/emulator/entry.h"

namespace upflow::emulator {

template <class Base, int kUse>
struct TensorArgument : Base {
  using Raw = const aclTensor*;
  TensorArgument(Plan& plan, Raw handle) : Base(plan.AddTensor(handle, kUse)) {}
};

template <class Element, int kUse>
struct ListArgument : std::vector<Element> {
  using Raw = const aclTensorList*;
  ListArgument(Plan& plan, Raw handle) {
    for (const Output& member : plan.AddList(handle, kUse)) this->push_back(member);
  }
};

template <bool kOptional>
struct ScalarArgument : Value {
  using Raw = const aclScalar*;
  ScalarArgument(Plan& plan, Raw handle) : Value(plan.AddScalar(handle, kOptional)) {}
};

template <bool kOptional>
struct IntsArgument : Dims {
  using Raw = const aclIntArray*;
  IntsArgument(Plan& plan, Raw handle) : Dims(plan.AddInts(handle, kOptional)) {}
};

struct FloatsArgument : std::vector<float> {
  using Raw = const aclFloatArray*;
  FloatsArgument(Plan& plan, Raw handle) : std::vector<float>(plan.AddFloats(handle)) {}
};

struct TextArgument : std::string_view {
  using Raw = const char*;
  TextArgument(Plan& plan, Raw text) : std::string_view(plan.AddText(text)) {}
};

template <class T>
struct PlainArgument {
  using Raw = T;
  PlainArgument(Plan&, T value) : value(value) {}
  operator T() const { return value; }
  T value;
};

using In = const TensorArgument<Value, kRead>&;
using OptionalIn = const TensorArgument<Value, kRead | kMayBeNull>&;
using DenseIn = const TensorArgument<Value, kRead | kMustBeContiguous>&;
using OptionalDenseIn = const TensorArgument<Value, kRead | kMayBeNull | kMustBeContiguous>&;
using Weight = const TensorArgument<Value, kRead | kMayBeFractal>&;
using Filters = const TensorArgument<Output, kRead | kMayBeFractalZ>&;
using InList = const ListArgument<Value, kRead>&;
using OptionalInList = const ListArgument<Value, kRead | kMayBeNull>&;
using DenseInList = const ListArgument<Value, kRead | kMustBeContiguous>&;
using Out = const TensorArgument<Output, kWritten>&;
using OptionalOut = const TensorArgument<Output, kWritten | kMayBeNull>&;
using DenseOut = const TensorArgument<Output, kWritten | kMustBeContiguous>&;
using InOut = const TensorArgument<Output, kRead | kWritten>&;
using OutList = const ListArgument<Output, kWritten>&;
using OptionalOutList = const ListArgument<Output, kWritten | kMayBeNull>&;
using Scalar = const ScalarArgument<false>&;
using OptionalScalar = const ScalarArgument<true>&;
using Ints = const IntsArgument<false>&;
using OptionalInts = const IntsArgument<true>&;
using Floats = const FloatsArgument&;
using Text = const TextArgument&;

namespace binding {

template <class Parameter>
using Holder =
    std::conditional_t<std::is_reference_v<Parameter>, std::remove_cvref_t<Parameter>, PlainArgument<Parameter>>;

// CANN marks outputs const in some declarations and not in others.
template <class T>
using Loose = std::conditional_t<std::is_pointer_v<T>, const std::remove_pointer_t<T>*, T>;
template <class... Args>
auto Loosen(aclnnStatus (*)(Args...)) -> aclnnStatus (*)(Loose<Args>...);

template <class... Parameters>
struct Operator {
  const char* name;
  const char* first_phase;
  TypeSet types;
  Status (*planner)(Parameters...);

  // A constructor, because only a braced list evaluates its arguments in order.
  struct Planned {
    Planned(const Operator& op, Plan& plan, const Holder<Parameters>&... arguments) {
      if (plan.status.ok()) plan.status = op.planner(arguments...);
    }
  };

  aclnnStatus FirstPhase(typename Holder<Parameters>::Raw... raw, uint64_t* size, aclOpExecutor** executor) const {
    return Call<aclnnStatus>(first_phase, WhenFailed::kDoesNothing, [&] {
      Plan plan(name, types);
      [[maybe_unused]] const Planned planned{*this, plan, Holder<Parameters>(plan, raw)...};
      return plan.Finish(size, executor);
    });
  }
};

template <class Tag, class Declared, class... Parameters>
bool Define(const char* name, const char* first_phase, TypeSet types, Status (*planner)(Parameters...)) {
  static const Operator<Parameters...> kOperator{name, first_phase, types, planner};
  const auto first = +[](typename Holder<Parameters>::Raw... raw, uint64_t* size, aclOpExecutor** executor) {
    return kOperator.FirstPhase(raw..., size, executor);
  };
  const auto second = +[](void* workspace, uint64_t size, aclOpExecutor* executor, aclrtStream stream) {
    return RunExecutor(kOperator.name, workspace, size, executor, stream);
  };
  static_assert(std::is_same_v<decltype(Loosen(first)), decltype(Loosen(Declared{}))>,
                "the planner's parameters differ from the declaration's");
  return AddExports(
      {{first_phase, reinterpret_cast<AnyFunction>(first)}, {name, reinterpret_cast<AnyFunction>(second)}});
}

}  // namespace binding
}  // namespace upflow::emulator

#define UF_ACLNN(name, types, ...)                                                                    \
  const bool kDefined##name = binding::Define<struct Tag##name, decltype(&::name##GetWorkspaceSize)>( \
      #name, #name "GetWorkspaceSize", types, +(__VA_ARGS__))
