#include "graph/ir/attributes.h"

#include <algorithm>

namespace upflow {
namespace {

// In the order of Attribute's alternatives.
constexpr std::string_view kKindNames[] = {"an integer",         "a float",          "a string",          "a tensor",
                                           "a list of integers", "a list of floats", "a list of strings", "a graph"};

template <class T>
Result<T> Get(const Attributes& attributes, std::string_view name, std::optional<T> if_absent) {
  const Attribute* attribute = attributes.Find(name);
  if (attribute == nullptr) {
    if (if_absent) return *std::move(if_absent);
    return InvalidModel("the attribute \"{}\" is missing", name);
  }
  if (const T* value = std::get_if<T>(attribute)) return *value;
  return InvalidModel("the attribute \"{}\" is {}, but must be {}", name, kKindNames[attribute->index()],
                      kKindNames[Attribute(T()).index()]);
}

template <class T>
Result<std::vector<T>> GetList(const Attributes& attributes, std::string_view name) {
  return Get<std::vector<T>>(attributes, name, std::vector<T>());
}

}  // namespace

Attributes& Attributes::Set(std::string_view name, Attribute value) {
  Erase(name);
  const auto next =
      std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.name > name; });
  entries_.insert(next, Entry{.name = std::string(name), .value = std::move(value)});
  return *this;
}

void Attributes::Erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.name == name; });
}

const Attribute* Attributes::Find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name == name) return &entry.value;
  }
  return nullptr;
}

Result<int64_t> Attributes::Int(std::string_view name, std::optional<int64_t> if_absent) const {
  return Get(*this, name, if_absent);
}

Result<bool> Attributes::Flag(std::string_view name, bool if_absent) const {
  UF_ASSIGN_OR_RETURN(const int64_t value, Int(name, if_absent ? 1 : 0));
  return value != 0;
}

Result<float> Attributes::Float(std::string_view name, std::optional<float> if_absent) const {
  return Get(*this, name, if_absent);
}

Result<std::string> Attributes::String(std::string_view name, std::optional<std::string_view> if_absent) const {
  return Get(*this, name, std::optional<std::string>(if_absent));
}

Result<std::vector<int64_t>> Attributes::Ints(std::string_view name) const { return GetList<int64_t>(*this, name); }
Result<std::vector<float>> Attributes::Floats(std::string_view name) const { return GetList<float>(*this, name); }

Result<std::vector<std::string>> Attributes::Strings(std::string_view name) const {
  return GetList<std::string>(*this, name);
}

Result<Tensor> Attributes::TensorValue(std::string_view name) const { return Get<Tensor>(*this, name, std::nullopt); }

Result<std::shared_ptr<const Graph>> Attributes::Body(std::string_view name) const {
  return Get<std::shared_ptr<const Graph>>(*this, name, std::nullopt);
}

}  // namespace upflow
