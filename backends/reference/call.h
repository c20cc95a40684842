#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/ops/attribute_reader.h"

namespace upflow::reference {

// One execution of one node. Its attributes, types and extents have passed the operator's shape rule; the elements of
// its inputs have not. At least one output is not empty, or has a shape that depends on the data.
class Call {
 public:
  using Allocator = std::function<Result<Tensor>(size_t output, const Extents& dims)>;

  // Absent operands are default Tensors. `strings` keeps the characters of results.
  Call(const Node& node, std::vector<Tensor> inputs, std::vector<Tensor> outputs, Allocator allocate,
       std::list<std::string>& strings);

  const Node& node() const { return node_; }

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const { return node_.input(index) != kNoValue; }
  const Tensor& input(size_t index) const { return inputs_[index]; }
  const Tensor* optional_input(size_t index) const { return has_input(index) ? &inputs_[index] : nullptr; }

  size_t output_count() const { return outputs_.size(); }
  bool has_output(size_t index) const { return node_.output(index) != kNoValue; }
  // Uninitialised memory to fill through mutable_data().
  const Tensor& output(size_t index) const { return outputs_[index]; }
  // A kDataDependent operator calls this for each output that it has, before it uses output().
  Status AllocateOutput(size_t index, const Extents& dims);

  // Fill an output of any real type, if the node has it.
  void StoreOutput(size_t index, std::span<const double> values) const;
  void StoreOutput(size_t index, std::span<const int64_t> values) const;
  // An element for a string output, for characters that neither an input nor the kernel holds.
  StringRef Keep(std::string text);

 private:
  const Node& node_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Allocator allocate_;
  std::list<std::string>& strings_;
};

// Many threads may call one at once.
using Run = std::function<Status(Call& call)>;

struct KernelDef {
  using Direct = Status (*)(Call& call);
  // Called once for each kernel, to build what depends only on attributes. `input` is the type of input 0, if there is
  // one. The Run owns all that it needs of the attributes, and a string that it gives may point into that.
  using Prepare = Result<Run> (*)(const Node& node, DType input);

  constexpr KernelDef(std::string_view name, Direct run, std::string_view domain = {})
      : name(name), domain(domain), run(run) {}
  constexpr KernelDef(std::string_view name, Prepare prepare, std::string_view domain = {})
      : name(name), domain(domain), prepare(prepare) {}

  Result<Run> RunFor(const Node& node, DType input) const {
    return prepare != nullptr ? prepare(node, input) : Run(run);
  }

  std::string_view name;
  std::string_view domain;
  Direct run = nullptr;
  Prepare prepare = nullptr;
};

template <class Op>
Op OperatorOf(Status (*kernel)(const Op& op, Call& call));

// The row of a kernel that takes its operator's struct.
template <auto kKernel>
Result<Run> Parsed(const Node& node, DType /*input*/) {
  return Run([op = ops::As<decltype(OperatorOf(kKernel))>(node)](Call& call) { return kKernel(op, call); });
}

}  // namespace upflow::reference
