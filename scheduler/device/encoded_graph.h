#pragma once

#include <upflow/backend.h>

#include <map>
#include <memory_resource>
#include <string>
#include <vector>

#include "graph/base/digest.h"
#include "graph/ir/graph.h"
#include "graph/tensor/layout.h"

namespace upflow {

// Values and nodes as the C structs of backend.h. It borrows the attributes and constants that it is given.
class EncodedGraph {
 public:
  explicit EncodedGraph(std::string recipe = "") : recipe_(std::move(recipe)) {}
  EncodedGraph(const EncodedGraph&) = delete;
  EncodedGraph& operator=(const EncodedGraph&) = delete;

  // Unknown extents are numbered as they first appear, so that a spec does not depend on the rest of its model.
  const ufb_value& AddValue(const Type& type, const Tensor* constant, uint32_t flags, uint32_t uses = 0,
                            Layout layout = Layout::kRowMajor);
  // `inputs` and `outputs` count the values added here.
  void AddNode(const Node& node, const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
               uint32_t flags = 0);

  // Valid until the next addition.
  ufb_graph View() const;

 private:
  static constexpr size_t kFirstBlock = 896;  // Holds most kernels' specs, and is a size that malloc finds quickly.

  template <class T>
  const T* Keep(const T& item);
  template <class T>
  const T* KeepAll(const std::vector<T>& items);
  int64_t NumberOf(const Dim& extent);
  void AddAttribute(const Attributes::Entry& entry, std::vector<const ufb_attribute*>& list);

  std::string recipe_;
  // A large model has millions of these small pieces, and freeing them one by one would dominate its load.
  std::pmr::monotonic_buffer_resource memory_{kFirstBlock};
  std::pmr::map<std::pmr::vector<int64_t>, int64_t> extent_numbers_{&memory_};
  std::pmr::vector<const ufb_value*> values_{&memory_};
  std::pmr::vector<const ufb_node*> nodes_{&memory_};
};

ufb_tensor EncodeHostTensor(const Tensor& tensor);

// Digests all that a backend can see of a spec, and so all that can change what it builds.
Digest BuildKey(const ufb_graph& spec, std::string_view device_kind, std::string_view build_identity);

}  // namespace upflow
