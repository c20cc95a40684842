// The reference backend, except that it declines every operator that has a decomposition.

#include <dlfcn.h>

#include <vector>

#include "graph/ops/op.h"
#include "upflow/backend.h"

namespace {

const ufb_backend* Reference() {
  static const ufb_backend* const table = []() -> const ufb_backend* {
    void* library = dlopen(UPFLOW_REFERENCE_BACKEND, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return nullptr;
    return reinterpret_cast<decltype(&uf_backend_query)>(dlsym(library, "uf_backend_query"))(UFB_ABI_MAJOR);
  }();
  return table;
}

ufb_error* Partition(ufb_device* device, const ufb_partition_args* offer) {
  std::vector<ufb_node> nodes(offer->graph->node_count);
  std::vector<const ufb_node*> list(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    ufb_node& node = nodes[i] = *offer->graph->nodes[i];
    const upflow::OpDef* op = upflow::FindOp(node.domain, node.op, node.opset);
    // An Einsum decomposes into Einsums of one or two operands.
    const bool is_a_step = op != nullptr && op->name == "Einsum" && node.input_count <= 2;
    if (op != nullptr && op->decompose != nullptr && !is_a_step) node.flags &= ~uint32_t{UFB_NODE_IS_OFFERED};
    list[i] = &node;
  }
  ufb_graph graph = *offer->graph;
  graph.nodes = list.data();
  ufb_partition_args rest = *offer;
  rest.graph = &graph;
  return Reference()->partition(device, &rest);
}

constexpr ufb_device_kind kKind = {
    .struct_size = sizeof(ufb_device_kind), .name = "decomposing", .description = "Reference kernels for the pieces"};
constexpr const ufb_device_kind* kKinds[] = {&kKind};

}  // namespace

const ufb_backend* uf_backend_query(uint32_t runtime_abi_major) {
  if (runtime_abi_major != UFB_ABI_MAJOR || Reference() == nullptr) return nullptr;
  static const ufb_backend table = [] {
    ufb_backend copy = *Reference();
    copy.kinds = kKinds;
    copy.kind_count = 1;
    copy.partition = Partition;
    return copy;
  }();
  return &table;
}
