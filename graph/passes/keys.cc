#include "graph/passes/keys.h"

#include <type_traits>

#include "graph/ops/op.h"

namespace upflow::passes {
namespace {

constexpr size_t kLargestKeyedTensor = 256;

// Each of these says whether it could describe its argument.

template <class Number>
  requires std::is_arithmetic_v<Number>
bool Append(Number number, std::string& key) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
  return true;
}

bool Append(const std::string& text, std::string& key) {
  Append(text.size(), key);
  key += text;
  return true;
}

template <class Item>
bool Append(const std::vector<Item>& items, std::string& key) {
  Append(items.size(), key);
  for (const Item& item : items) Append(item, key);
  return true;
}

bool Append(const Tensor& tensor, std::string& key) {
  if (tensor.dtype() == DType::kString || tensor.byte_size() > kLargestKeyedTensor) return false;
  Append(static_cast<int>(tensor.dtype()), key);
  Append(tensor.dims(), key);
  key += std::string_view(tensor.data<char>(), tensor.byte_size());
  return true;
}

bool Append(const std::shared_ptr<const Graph>& /*body*/, std::string& /*key*/) { return false; }

}  // namespace

std::string KeyOf(const Tensor& tensor) {
  std::string key;
  Append(tensor, key);
  return key;
}

std::string KeyOf(const Node& node) {
  if (FindOp(node)->Has(kRandom)) return {};
  std::string key;
  Append(node.domain, key);
  Append(node.op, key);
  Append(node.opset, key);
  Append(node.inputs, key);
  Append(node.outputs.size(), key);
  for (const ValueId output : node.outputs) Append(output == kNoValue, key);
  for (const Attributes::Entry& attribute : node.attributes.entries()) {
    Append(attribute.name, key);
    Append(attribute.value.index(), key);
    if (!std::visit([&](const auto& value) { return Append(value, key); }, attribute.value)) return {};
  }
  return key;
}

}  // namespace upflow::passes
