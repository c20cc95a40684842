#pragma once

// A kernel for one set of shapes: a short list of CANN calls over views of a few blocks of memory.

#include <upflow/backend.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "backends/ascend/cann/types.h"
#include "backends/ascend/program/aclnn_function.h"
#include "backends/ascend/runtime/bounds_check.h"
#include "graph/ir/graph.h"
#include "graph/tensor/tensor.h"

namespace upflow::ascend {

class Builder;

// ACL_DT_UNDEFINED for a type that CANN's operators do not compute with.
aclDataType AclTypeOf(DType dtype);

// A block of device memory whose address is known at launch.
struct Storage {
  enum class Kind : uint8_t { kValue, kTemporary, kConstant, kLowest, kHighest };

  Kind kind;
  size_t place;  // A ValueId, an offset into the workspace or the constants, or the number of a check.
  size_t size;
  size_t offset = 0;  // Into a value.
};

using StorageId = int32_t;

// A strided view of a Storage. Operations on it append calls to its builder's program.
struct Array {
  Builder* builder = nullptr;  // Null for an absent operand. Not to be used once the program is finished.
  StorageId storage = -1;
  DType dtype = DType::kUndefined;
  Extents dims;
  Extents strides;  // In elements, like the offset.
  int64_t offset = 0;
  aclFormat format = ACL_FORMAT_ND;
  int64_t groups = 1;  // Of filters in FRACTAL_Z.

  explicit operator bool() const { return builder != nullptr; }
  int64_t rank() const { return static_cast<int64_t>(dims.size()); }
  int64_t count() const { return CountOf(dims); }
  bool is_contiguous() const;
  // What compiled operators take, which know nothing of views.
  bool is_dense() const { return offset == 0 && is_contiguous(); }
  // In one of the chip's private formats. Only the calls that know the format may take it, and not as a view.
  bool is_blocked() const {
    return format == ACL_FORMAT_NC1HWC0 || format == ACL_FORMAT_FRACTAL_Z || format == ACL_FORMAT_FRACTAL_NZ;
  }
  // Padding included. A matrix in FRACTAL_NZ may be a transposed view.
  Extents stored_dims() const;
};

// Filters in groups as one ungrouped set, whose FRACTAL_Z is theirs. Small groups share a block, on its diagonal, and
// the blocks lie side by side.
struct FilterBlocks {
  FilterBlocks(const Extents& filters, int64_t groups);

  int64_t together;  // Groups in a block.
  int64_t columns;   // Of a block.
  Extents dims;
};

// A host value, exact for int64 as well as for double.
using Number = std::variant<int64_t, double>;

struct Out {
  Array array;
};

// The seed of a random call, which is another at each launch: the node's own with a count of calls above it, or any.
struct NextSeed {
  std::optional<uint32_t> own;
};

// A Number becomes an aclScalar, and an absent Array a null tensor. Plain numbers and text are passed as they are.
using AclnnArgument = std::variant<Array, Out, std::vector<Array>, Extents, Number, int64_t, double, const char*,
                                   std::vector<float>, NextSeed>;

struct CallTraits {
  // A copy whose two storages may have one address at launch, and then has nothing to do.
  bool is_skipped_in_place = false;
  // A list of integers that each update of the program replaces.
  std::optional<size_t> updated_argument;
};

struct AclnnCall {
  AclnnFunction function;
  std::vector<AclnnArgument> arguments;
  CallTraits traits;

  // Neither its executor nor a capture can be used again, as they would repeat the numbers.
  bool IsRandom() const;
};

// A Tensor is an input that the compiler must see.
using CompiledInput = std::variant<Array, Tensor>;

struct CompiledAttribute {
  const char* name;
  std::variant<bool, int64_t, float, const char*, Extents> value;
};

// An operator of Ascend IR.
struct CompiledCall {
  const char* type;
  std::vector<CompiledInput> inputs;
  std::vector<Array> outputs;
  std::vector<CompiledAttribute> attributes;
  bool has_input_list = false;  // CANN tells the members of a list by their names.
};

// Equal for calls that one compilation serves.
std::string ToString(const CompiledCall& call);

using AnyCall = std::variant<AclnnCall, CompiledCall>;

// Of its function or operator.
std::string_view NameOf(const AnyCall& call);
// Equal for calls that differ only in their addresses.
std::string SignatureOf(const AnyCall& call);

// Checks other contents of a kernel's updated inputs, and gives the list for its call's updated argument, if it has
// one. Unsupported means that they need another program.
using Updater = std::function<Result<Extents>(std::span<const ufb_tensor>)>;

struct Program {
  // An output whose extents only the last call can tell. It writes them to the descriptor of `room`.
  struct OpenOutput {
    ValueId value;
    Array room;
    Array rows;  // If present, the output is as many of these as the last call has found elements.
  };

  // Calls [begin, end) report the bounds of some integers. If those are an input that the host has just uploaded, it
  // judges them itself, and the calls are left out.
  struct Check {
    BoundsCheck bounds;
    size_t begin = 0;
    size_t end = 0;
    std::optional<Array> input;
  };

  std::vector<Storage> storages;
  std::vector<AnyCall> calls;
  std::vector<ValueId> outputs;
  size_t workspace_size = 0;
  std::string constants;
  std::vector<Check> checks;
  std::optional<OpenOutput> open_output;
  Updater update;  // Empty if it takes none.
  std::atomic<int64_t>* drawn =
      nullptr;  // Seeds, by all instances of the kernel. Null in a program that is only tried.

  bool HasCompiledCall() const;
};

}  // namespace upflow::ascend
