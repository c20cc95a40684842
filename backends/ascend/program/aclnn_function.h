#pragma once

// Lets an aclnn operator be named now and called later with a list of arguments, through its declared signature.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "backends/ascend/cann/aclnn_base.h"

namespace upflow::ascend {

// One argument of phase 1. The parameter's type decides which member is read.
struct AclnnWord {
  void* pointer = nullptr;
  int64_t integer = 0;
  double real = 0;
};

struct AclnnFunction {
  const char* name = nullptr;  // Of phase 2.
  // A letter for each parameter: Tensor, List of tensors, Array of integers, array of Floats, Scalar, integer, real,
  // string.
  const char* parameters = nullptr;
  aclnnStatus (*call_phase1)(void* address, const AclnnWord* words, uint64_t* workspace_size,
                             aclOpExecutor** executor) = nullptr;
};

namespace aclnn_detail {

template <class Parameter>
constexpr char LetterOf() {
  using Pointee = std::remove_cv_t<std::remove_pointer_t<Parameter>>;
  if (std::is_same_v<Pointee, aclTensor>) return 'T';
  if (std::is_same_v<Pointee, aclTensorList>) return 'L';
  if (std::is_same_v<Pointee, aclIntArray>) return 'A';
  if (std::is_same_v<Pointee, aclFloatArray>) return 'F';
  if (std::is_same_v<Pointee, aclScalar>) return 'S';
  if (std::is_pointer_v<Parameter>) return 's';
  return std::is_floating_point_v<Parameter> ? 'r' : 'i';
}

template <class Parameter>
Parameter Read(const AclnnWord& word) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return static_cast<Parameter>(word.pointer);
  } else if constexpr (std::is_floating_point_v<Parameter>) {
    return static_cast<Parameter>(word.real);
  } else {
    return static_cast<Parameter>(word.integer);
  }
}

template <class Phase1, class Indices = void>
struct Adapter;

// Every phase 1 ends with the same two results.
template <class... Parameters>
struct Adapter<aclnnStatus(Parameters...)>
    : Adapter<aclnnStatus(Parameters...), std::make_index_sequence<sizeof...(Parameters) - 2>> {};

template <class... Parameters, size_t... Index>
struct Adapter<aclnnStatus(Parameters...), std::index_sequence<Index...>> {
  template <size_t At>
  using Parameter = std::tuple_element_t<At, std::tuple<Parameters...>>;

  static constexpr char kLetters[] = {LetterOf<Parameter<Index>>()..., '\0'};

  static aclnnStatus Call(void* address, const AclnnWord* words, uint64_t* workspace_size, aclOpExecutor** executor) {
    const auto phase1 = reinterpret_cast<aclnnStatus (*)(Parameters...)>(address);
    return phase1(Read<Parameter<Index>>(words[Index])..., workspace_size, executor);
  }
};

template <class Phase1>
constexpr AclnnFunction Describe(const char* name) {
  return {.name = name, .parameters = Adapter<Phase1>::kLetters, .call_phase1 = Adapter<Phase1>::Call};
}

}  // namespace aclnn_detail
}  // namespace upflow::ascend

// UF_ACLNN(Add) stands for aclnnAddGetWorkspaceSize and aclnnAdd.
#define UF_ACLNN(name) ::upflow::ascend::aclnn_detail::Describe<decltype(aclnn##name##GetWorkspaceSize)>("aclnn" #name)
