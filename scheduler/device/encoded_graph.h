#pragma once

#include <upflow/backend.h>

#include <map>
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
  void AddNode(const Node& node, std::vector<ValueId> inputs, std::vector<ValueId> outputs, uint32_t flags = 0);

  // Valid until the next addition.
  ufb_graph View() const;

 private:
  template <class T>
  const T* Keep(std::vector<T> items);
  void AddAttribute(const Attributes::Entry& entry, std::vector<const ufb_attribute*>& list);

  std::string recipe_;
  std::map<std::vector<int64_t>, int64_t> extent_numbers_;
  std::vector<const ufb_value*> values_;
  std::vector<const ufb_node*> nodes_;
  std::vector<std::shared_ptr<void>> kept_;
};

ufb_tensor EncodeHostTensor(const Tensor& tensor);

// Digests all that a backend can see of a spec, and so all that can change what it builds.
Digest BuildKey(const ufb_graph& spec, std::string_view device_kind, std::string_view build_identity);

}  // namespace upflow
