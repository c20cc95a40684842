#pragma once

// Byte strings that are equal only for things that are interchangeable. An empty key matches nothing.

#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "graph/ir/graph.h"

namespace upflow::passes {

// Empty for a large tensor, which would cost more to compare than it could save.
std::string KeyOf(const Tensor& tensor);
// Empty for a node that is random or has a body.
std::string KeyOf(const Node& node);

// The first item that had each key. It keeps the keys side by side and frees them at once, which a large graph needs to
// stay in the processor's cache.
template <class Item>
class KeyMap {
 public:
  explicit KeyMap(size_t expected = 0) : items_(expected, &memory_) {}

  std::optional<Item> Find(std::string_view key) const {
    const auto found = items_.find(key);
    return found != items_.end() ? std::optional(found->second) : std::nullopt;
  }

  Item FindOrAdd(std::string_view key, Item item) {
    if (key.empty()) return item;
    char* kept = static_cast<char*>(memory_.allocate(key.size(), 1));
    return items_.try_emplace({kept, key.copy(kept, key.size())}, item).first->second;
  }

 private:
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string_view, Item> items_;
};

}  // namespace upflow::passes
