#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace upflow {

struct Buffer;

// An immutable list of tensors. A changed copy shares all but O(log n) of its nodes with the original, so a loop that
// grows or drains one does not copy it at each turn. It is a persistent weight-balanced tree.
class Sequence {
 public:
  struct Node;

  Sequence() = default;
  explicit Sequence(std::span<const Buffer> items);

  size_t size() const;
  bool empty() const { return root_ == nullptr; }
  const Buffer& operator[](size_t position) const;
  std::vector<Buffer> ToVector() const;

  Sequence Inserted(size_t position, const Buffer& item) const;
  Sequence Erased(size_t position) const;

  // The most nodes that an access visits.
  int Depth() const;

 private:
  explicit Sequence(std::shared_ptr<const Node> root) : root_(std::move(root)) {}

  std::shared_ptr<const Node> root_;
};

}  // namespace upflow
