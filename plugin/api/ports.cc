#include "plugin/api/ports.h"

#include <string_view>
#include <unordered_map>

namespace upflow::api {
namespace {

uf_tensor* KeysOf(const ModelInterface::Port& port) {
  if (!port.string_keys.empty()) {
    return NewTensor(Buffer::Of(Tensor::FromStrings({std::ssize(port.string_keys)}, port.string_keys)), nullptr);
  }
  if (port.integer_keys.empty()) return nullptr;
  return NewTensor(Buffer::Of(Tensor::FromInts(DType::kInt64, {std::ssize(port.integer_keys)}, port.integer_keys)),
                   nullptr);
}

}  // namespace

PortInfo::PortInfo(const Graph& graph, const Port& port, const ModelInterface::Port* declared)
    : port_(port),
      type_(graph.type(port.value)),
      map_keys_(declared != nullptr ? KeysOf(*declared) : nullptr),
      is_sparse_(declared != nullptr && declared->is_sparse) {
  if (declared != nullptr && declared->shape) {
    declared_.rank = std::ssize(*declared->shape);
    for (const auto& [value, name] : *declared->shape) {
      declared_.dims.push_back(value);
      declared_.names.push_back(name.c_str());
    }
  }
  if (!type_.shape) return;
  inferred_.rank = std::ssize(*type_.shape);
  for (size_t axis = 0; axis < type_.rank(); ++axis) {
    const Dim& dim = type_[axis];
    const char* name = dim.AsSymbol() ? graph.symbol_names[*dim.AsSymbol()].c_str() : "";
    const bool is_named = !dim.is_static() && declared_.rank == inferred_.rank && *declared_.names[axis] != '\0';
    inferred_.dims.push_back(dim.is_static() ? dim.value() : -1);
    inferred_.names.push_back(is_named ? declared_.names[axis] : name);
  }
}

uf_port_info PortInfo::View() const {
  return {.name = port_.name.c_str(),
          .kind = static_cast<int32_t>(type_.kind),
          .dtype = static_cast<int32_t>(type_.dtype),
          .rank = inferred_.rank,
          .dims = inferred_.dims.data(),
          .dim_names = inferred_.names.data(),
          .has_default = port_.default_value ? 1 : 0,
          .declared_rank = declared_.rank,
          .declared_dims = declared_.dims.data(),
          .declared_dim_names = declared_.names.data(),
          .map_keys = map_keys_.get(),
          .is_sparse = is_sparse_ ? 1 : 0};
}

std::vector<PortInfo> DescribePorts(const Graph& graph, const std::vector<Port>& ports,
                                    const std::vector<ModelInterface::Port>& declarations) {
  std::unordered_map<std::string_view, const ModelInterface::Port*> by_name;
  for (const ModelInterface::Port& declared : declarations) by_name.try_emplace(declared.name, &declared);
  std::vector<PortInfo> described;
  described.reserve(ports.size());
  for (const Port& port : ports) described.emplace_back(graph, port, by_name[port.name]);
  return described;
}

}  // namespace upflow::api
