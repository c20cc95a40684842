#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/base/status.h"
#include "graph/tensor/tensor.h"

namespace upflow {

struct Graph;

using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                               std::vector<std::string>, std::shared_ptr<const Graph>>;

// The attributes that a node spells out, sorted by name. A getter fails if the attribute has another type, or if it is
// absent and there is no `if_absent`.
class Attributes {
 public:
  struct Entry {
    std::string name;
    Attribute value;
  };

  Attributes& Set(std::string_view name, Attribute value);
  void Erase(std::string_view name);
  const Attribute* Find(std::string_view name) const;
  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  const std::vector<Entry>& entries() const { return entries_; }

  Result<int64_t> Int(std::string_view name, std::optional<int64_t> if_absent = {}) const;
  Result<bool> Flag(std::string_view name, bool if_absent) const;
  Result<float> Float(std::string_view name, std::optional<float> if_absent = {}) const;
  Result<std::string> String(std::string_view name, std::optional<std::string_view> if_absent = {}) const;
  // An absent list is empty.
  Result<std::vector<int64_t>> Ints(std::string_view name) const;
  Result<std::vector<float>> Floats(std::string_view name) const;
  Result<std::vector<std::string>> Strings(std::string_view name) const;
  Result<Tensor> TensorValue(std::string_view name) const;
  Result<std::shared_ptr<const Graph>> Body(std::string_view name) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace upflow
