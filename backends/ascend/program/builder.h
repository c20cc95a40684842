#pragma once

#include <vector>

#include "backends/ascend/program/program.h"
#include "backends/ascend/runtime/library.h"
#include "backends/ascend/target.h"

namespace upflow::ascend {

// Collects a Program. It remembers the first failure and carries on, so that lowerings can be plain expressions.
class Builder {
 public:
  Builder(const Target& target, const Libraries& libraries, Path path)
      : target_(target), libraries_(libraries), path_(path) {}

  const Chip& chip() const { return target_.chip; }
  Precision precision() const { return target_.options.precision; }
  // Whether to prefer a compiled operator where there is also a prebuilt one.
  bool compiles() const { return path_ == Path::kCompiled; }
  bool Has(const AclnnFunction& function) const { return libraries_.Find(function.name) != nullptr; }

  // An input or output of the kernel.
  Array Value(ValueId value, DType dtype, Extents dims);
  Array Temporary(DType dtype, Extents dims);
  // A small table that the host has worked out from shapes and attributes.
  Array Constant(const Tensor& tensor);
  Array Constant(DType dtype, Number value);
  Array Indices(std::span<const int64_t> values);

  // A call whose outputs are all empty is dropped.
  void Call(const AclnnFunction& function, std::vector<AclnnArgument> arguments);
  void Call(CompiledCall call);

  // Makes the calls that wrote `result` write `destination` instead. Fails unless it is a whole temporary.
  bool Redirect(const Array& result, const Array& destination);
  // Where to put two bounds, as int64s; the stream judges them when it is synchronised.
  struct Report {
    Array lowest;
    Array highest;
  };
  Report Expect(BoundsCheck check);
  void SetOpenOutput(ValueId value, Array room) { program_.open_output = {value, std::move(room)}; }

  void Fail(const Status& status);
  const Status& status() const { return status_; }
  Result<Program> Finish() &&;

 private:
  Array NewStorage(Storage::Kind kind, size_t place, DType dtype, Extents dims);

  const Target& target_;
  const Libraries& libraries_;
  const Path path_;
  Program program_;
  Status status_;
};

}  // namespace upflow::ascend
