#pragma once

#include <functional>
#include <list>
#include <vector>

#include "backends/cpu/family.h"
#include "backends/cpu/generic/loop_nest.h"

namespace upflow::cpu {

// What a generic kernel does for one set of shapes: loop nests, in order, over its tensors, scratch memory and tables.
class Schedule {
 public:
  Schedule(kit::Host host, const kit::KernelSpec& spec, kit::Tensors tensors);
  ~Schedule();

  // The kernel's last node, which is the one that the numbers of inputs and outputs refer to.
  const Node& node() const { return spec_.graph.nodes.back(); }
  View Of(ValueId value) const;
  View Input(size_t index) const { return Of(node().inputs[index]); }
  View Output(size_t index) const { return Of(node().outputs[index]); }
  // The elements of an input that is used on the host; null if the node lacks it.
  const Tensor* OnHost(size_t index);

  View Scratch(DType dtype, Extents dims, Layout layout = Layout::kRowMajor);
  View Table(const Tensor& elements);  // Which are copied.
  void Add(const Routine& routine, const std::vector<View>& operands, ExtentsView folded_axes = {});

  std::unique_ptr<kit::Instance> Finish() &&;

 private:
  class Instance;

  const kit::KernelSpec& spec_;
  kit::Tensors tensors_;
  std::list<Tensor> host_inputs_;
  std::unique_ptr<Instance> instance_;
};

// Fills a Schedule.
using ScheduleBuilder = std::function<Status(Schedule& schedule)>;

std::unique_ptr<kit::Kernel> ScheduledKernel(kit::Host host, kit::KernelSpec spec, ScheduleBuilder build);

}  // namespace upflow::cpu
