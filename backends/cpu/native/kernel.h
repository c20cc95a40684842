#pragma once

// The frame of a kernel that is mostly branches, tables or strings, and so is written in C++. It runs one node.

#include <string>
#include <vector>

#include "backends/cpu/family.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

// A node's tensors, by the numbers of its inputs and outputs.
class Operands {
 public:
  Operands(const Node& node, kit::Tensors tensors) : node_(node), tensors_(tensors) {}

  size_t input_count() const { return node_.inputs.size(); }
  bool has_input(size_t index) const { return node_.input(index) != kNoValue; }
  bool has_output(size_t index) const { return node_.output(index) != kNoValue; }
  DType dtype(size_t input) const { return kit::DTypeOf(tensors_[node_.inputs[input]]); }
  ExtentsView dims(size_t input) const { return kit::DimsOf(tensors_[node_.inputs[input]]); }
  int64_t count(size_t input) const { return CountOf(dims(input)); }
  DType output_dtype(size_t output) const { return kit::DTypeOf(tensors_[node_.outputs[output]]); }
  ExtentsView output_dims(size_t output) const { return kit::DimsOf(tensors_[node_.outputs[output]]); }

  // Both are null for what the node lacks.
  template <class T = std::byte>
  const T* Input(size_t index) const {
    return static_cast<const T*>(DataOf(node_.input(index)));
  }
  template <class T = std::byte>
  T* Output(size_t index) const {
    return static_cast<T*>(DataOf(node_.output(index)));
  }
  int64_t IntAt(size_t input, int64_t index) const { return LoadInt(dtype(input), Input(input), index); }

 protected:
  const Node& node() const { return node_; }

 private:
  void* DataOf(ValueId value) const;

  const Node& node_;
  kit::Tensors tensors_;
};

// One launch.
class Call : public Operands {
 public:
  Call(const Node& node, const kit::LaunchArgs& args, std::string& characters)
      : Operands(node, args.tensors()), args_(args), characters_(characters) {}

  template <class T>
  T* workspace() const {
    return static_cast<T*>(args_.workspace());
  }
  // For each output of an operator whose shapes depend on data. Null if the node lacks that output.
  Result<void*> Allocate(size_t output, ExtentsView dims) const;
  // Holds the characters of results that neither an input nor the kernel has. It starts empty.
  std::string& characters() const { return characters_; }

 private:
  const kit::LaunchArgs& args_;
  std::string& characters_;
};

// Items, cut into tasks of some microseconds.
class Shares {
 public:
  Shares(kit::Host host, int64_t items, double nanoseconds_each, int64_t unit = 1);

  int64_t threads() const { return threads_; }
  int64_t tasks() const { return tasks_; }
  Interval Of(int64_t task) const { return ShareOf(items_, task, tasks_, unit_); }

  // Calls body(task, worker), or body(interval of items, worker), with workers below threads(). Once the run is
  // stopped, the remaining calls are left out.
  void ForEachTask(const auto& body) const { cpu::ForEachTask(host_, threads_, tasks_, body); }
  void ForEach(const auto& body) const {
    ForEachTask([&](int64_t task, uint32_t worker) { body(Of(task), worker); });
  }

 private:
  kit::Host host_;
  int64_t items_;
  int64_t unit_;
  int64_t tasks_;
  int64_t threads_;
};

class NativeKernel : public kit::Kernel {
 public:
  NativeKernel(const kit::KernelSpec& spec, const Codegen& codegen);
  InstanceResult Resize(kit::Tensors tensors) const final;

  // Refuses shapes that the operator's rule could not, or gives the bytes of workspace that they need.
  virtual Result<size_t> Prepare(const Operands& /*operands*/) const { return size_t{0}; }
  virtual Status Run(const Call& call) const = 0;

 protected:
  kit::Host host() const { return host_; }

 private:
  kit::Host host_;
  Node node_;  // Without its attributes, which can be most of the model.
};

inline const Node& NodeOf(const kit::KernelSpec& spec) { return spec.graph.nodes.front(); }
inline DType InputTypeOf(const kit::KernelSpec& spec) { return spec.graph.type(NodeOf(spec).inputs[0]).dtype; }

// The claim of a node by itself, with row-major operands.
Result<kit::Claim> ClaimAlone(const Planner& planner, NodeId id);

}  // namespace upflow::cpu
