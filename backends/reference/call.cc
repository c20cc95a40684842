#include "backends/reference/call.h"

#include <utility>

#include "backends/reference/elements.h"

namespace upflow::reference {

Call::Call(const Node& node, std::vector<Tensor> inputs, std::vector<Tensor> outputs, Allocator allocate,
           std::list<std::string>& strings)
    : node_(node),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      allocate_(std::move(allocate)),
      strings_(strings) {}

Status Call::AllocateOutput(size_t index, const Extents& dims) {
  // The shape rule may have known all of it, as it does for an empty input.
  if (!has_output(index) || outputs_[index].dims() == dims) return Ok();
  UF_ASSIGN_OR_RETURN(outputs_[index], allocate_(index, dims));
  return Ok();
}

void Call::StoreOutput(size_t index, std::span<const double> values) const {
  if (has_output(index)) Store(values, outputs_[index]);
}

void Call::StoreOutput(size_t index, std::span<const int64_t> values) const {
  if (has_output(index)) Store(values, outputs_[index]);
}

StringRef Call::Keep(std::string text) {
  ScratchMeter::Take(sizeof(std::string) + text.size());
  const std::string& kept = strings_.emplace_back(std::move(text));
  return {kept.data(), kept.size()};
}

}  // namespace upflow::reference
