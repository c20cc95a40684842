#pragma once

// The chip's own layouts: which operands take them, and how a kernel sees those.

#include <optional>
#include <vector>

#include "backends/ascend/operators/operator.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// Constant weights go up in the form that the matrix unit reads. On the compiled path, what a convolution or a pool
// writes stays in NC1HWC0 for as long as its readers can work on that.
class LayoutChooser {
 public:
  LayoutChooser(const Graph& graph, const Target& target, const Libraries& libraries)
      : graph_(graph), target_(target), libraries_(libraries), is_blocked_(graph.values.size()) {}

  // Nothing if all its operands are best left row-major.
  std::optional<kit::Claim> WithLayouts(kit::Claim claim, Path path) const;
  // Claims come in the graph's order.
  void NoteTaken(const kit::Claim& claim);

 private:
  void BindMatrix(const Node& node, Path path, kit::Claim& claim) const;
  void BindFilters(const Node& node, Path path, kit::Claim& claim) const;
  std::vector<ValueId> ImagesOf(const Node& node) const;
  std::vector<ValueId> ElementwiseImagesOf(const Node& node) const;

  const Graph& graph_;
  const Target& target_;
  const Libraries& libraries_;
  std::vector<bool> is_blocked_;  // By value.
};

// An input or output of the kernel, in the layout that it is bound in.
Array BoundValue(Builder& builder, const kit::KernelSpec& spec, ValueId value, const KernelOperand& operand);

// The input as the builder's path can read it, which is as it is on the path that its layout was chosen for.
Array Readable(const Array& input);

// Only convolutions and pools need to know of NC1HWC0. To other nodes it is a row-major tensor of rank 5, and this
// gives their operands those extents. Says whether it did.
bool ViewBlocksAsAxes(const kit::KernelSpec& spec, std::vector<KernelOperand>& operands);
bool IsMean(const Node& node);

// As Store(), but either side may be in NC1HWC0, if it is Readable().
void StoreInLayout(const Array& x, const Array& destination);

// FRACTAL_Z of filters that the runtime cannot convert: those in groups, and those of one axis.
Status PackFilters(const Node& convolution, const Tensor& filters, const kit::Reserve& reserve);

}  // namespace upflow::ascend
