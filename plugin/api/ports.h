#pragma once

#include <memory>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/ir/model_interface.h"
#include "plugin/api/handles.h"

namespace upflow::api {

// A model's input or output, with the arrays that a uf_port_info points into. It borrows the graph's names.
class PortInfo {
 public:
  // `declared` is null for an intermediate value.
  PortInfo(const Graph& graph, const Port& port, const ModelInterface::Port* declared);

  uf_port_info View() const;

 private:
  struct Axes {
    int64_t rank = -1;
    Extents dims;
    std::vector<const char*> names;
  };
  struct ReleaseTensor {
    void operator()(uf_tensor* tensor) const { uf_tensor_release(tensor); }
  };

  const Port& port_;
  const Type& type_;
  Axes inferred_;
  Axes declared_;
  std::unique_ptr<uf_tensor, ReleaseTensor> map_keys_;
  bool is_sparse_;
};

std::vector<PortInfo> DescribePorts(const Graph& graph, const std::vector<Port>& ports,
                                    const std::vector<ModelInterface::Port>& declarations);

}  // namespace upflow::api
