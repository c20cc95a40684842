#pragma once

// Phase 1: the arguments of a call become Values, and the operator says what each output is.

#include <optional>

#include "backends/ascend/emulator/aclnn/objects.h"

namespace upflow::emulator {

class Plan;

// An output tensor. As a Value it is what the tensor holds before the call.
struct Output : Value {
  Plan* plan = nullptr;
  size_t tensor_index = 0;

  // `result` must have exactly this shape and type. An absent output ignores it.
  Status Is(const Value& result) const;
  // As Is(), but the type may change within its class, or move up a class.
  Status Takes(const Value& result) const;
  // For a limit that only tiling checks. CANN tiles a kernel without workspace in phase 2, so that is where it refuses.
  void TilesOnlyIf(bool fits, std::string_view otherwise) const;
  // For a result whose shape depends on the data, and which is declared with its worst case.
  Status TakesAndReshapes(const Value& result) const;
};

// How an operator uses a tensor argument.
enum Use : uint8_t {
  kRead = 1,
  kWritten = 2,
  kMayBeNull = 4,
  kMustBeContiguous = 8,
  kMayBeFractal = 16,
  kMayBeFractalZ = 32,  // Then the Value is the storage, as only the operator knows the groups.
};

class Plan {
 public:
  // A tensor argument, or a member of a list.
  struct Binding {
    const aclTensor* handle;
    int use;
    void* address;
  };

  Plan(const char* name, TypeSet first_types);

  // Each of these keeps the first error in status().
  Output AddTensor(const aclTensor* handle, int use);
  std::vector<Output> AddList(const aclTensorList* handle, int use);
  Value AddScalar(const aclScalar* handle, bool may_be_null);
  Dims AddInts(const aclIntArray* handle, bool may_be_null);
  std::vector<float> AddFloats(const aclFloatArray* handle);
  std::string_view AddText(const char* text);

  // For a call on the matrix unit. If that `needs_blocks`, CANN converts each operand that is not in a private format.
  void NoteCubeCall(int8_t math_type, bool needs_blocks, std::optional<size_t> weight_index = {});

  // Makes the executor, or reports why there is none.
  aclnnStatus Finish(uint64_t* workspace_size, aclOpExecutor** executor);

  Status status;
  std::string tiling_failure;
  Computation computation;
  std::vector<Binding> bindings;
  std::vector<std::pair<const char*, const void*>> descriptors;  // The kind and handle of every argument.
  bool copies = false;                                           // Such a plan cannot be made repeatable.

 private:
  template <class T>
  std::shared_ptr<T> Add(const void* handle, bool may_be_null);
  Status CheckTensor(const Tensor& tensor, int use);
  void Fail(const Status& error);

  TypeSet first_types_;
  bool broke_a_rule_ = false;
};

// Defined with the executors.
aclOpExecutor* NewExecutor(Plan plan);
aclnnStatus RunExecutor(const char* name, void* workspace, uint64_t size, aclOpExecutor* executor, aclrtStream stream);

}  // namespace upflow::emulator
