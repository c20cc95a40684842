#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backends/ascend/program/program.h"
#include "backends/ascend/runtime/library.h"
#include "backends/ascend/target.h"

namespace upflow::ascend {

// Collects a Program. It remembers the first failure and carries on, so that lowerings can be plain expressions.
class Builder {
 public:
  // `refused` names the functions that CANN has refused for this kernel at these shapes.
  Builder(const Target& target, const Libraries& libraries, Path path, std::span<const std::string_view> refused)
      : target_(target), libraries_(libraries), path_(path), refused_(refused) {}

  const Chip& chip() const { return target_.chip; }
  Precision precision() const { return target_.options.precision; }
  // Whether to prefer a compiled operator where there is also a prebuilt one.
  bool compiles() const { return path_ == Path::kCompiled; }
  // False if this release lacks it, or has refused it. A lowering that asks, and has another way, survives both.
  bool Has(const AclnnFunction& function) const;

  // An input or output of the kernel.
  Array Value(ValueId value, DType dtype, Extents dims);
  // A piece of a packed constant, from a byte that is a multiple of 64.
  Array Part(ValueId value, size_t offset, DType dtype, Extents dims);
  Array Temporary(DType dtype, Extents dims);
  // Makes a new Value or Temporary one in a private format, with room for the padding.
  Array InFormat(Array whole, aclFormat format);
  // A small table that the host has worked out from shapes and attributes.
  Array Constant(const Tensor& tensor);
  Array Constant(DType dtype, Number value);
  Array Indices(std::span<const int64_t> values);

  // A call whose outputs are all empty is dropped.
  void Call(const AclnnFunction& function, std::vector<AclnnArgument> arguments, CallTraits traits = {});
  void Call(CompiledCall call);

  // Makes the calls that wrote `result` write `destination` instead. Fails unless it is a whole temporary.
  bool Redirect(const Array& result, const Array& destination);
  // Where to put two bounds, as int64s; the stream judges them when it is synchronised.
  struct Report {
    Array lowest;
    Array highest;
  };
  Report Expect(BoundsCheck check);
  // Says that the calls since Expect() do nothing but report the bounds of `integers`.
  void EndReport(const Array& integers);
  void OnUpdate(Updater update) { program_.update = std::move(update); }
  void SetOpenOutput(Program::OpenOutput output) { program_.open_output = std::move(output); }

  void Fail(const Status& status);
  const Status& status() const { return status_; }
  Result<Program> Finish() &&;

 private:
  Array NewStorage(Storage::Kind kind, size_t place, DType dtype, Extents dims);

  const Target& target_;
  const Libraries& libraries_;
  const Path path_;
  const std::span<const std::string_view> refused_;
  Program program_;
  Status status_;
};

}  // namespace upflow::ascend
