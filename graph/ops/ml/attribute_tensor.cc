#include "graph/ops/ml/attribute_tensor.h"

#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

struct ToTensor {
  Tensor operator()(const std::vector<int64_t>& list) const {
    return Tensor::FromInts(DType::kInt64, {std::ssize(list)}, list);
  }
  Tensor operator()(const std::vector<float>& list) const {
    return Tensor::FromDoubles(DType::kFloat32, {std::ssize(list)}, std::vector<double>(list.begin(), list.end()));
  }
  Tensor operator()(const std::vector<std::string>& list) const {
    return Tensor::FromStrings({std::ssize(list)}, list);
  }
  Tensor operator()(int64_t one) const { return (*this)(std::vector{one}); }
  Tensor operator()(float one) const { return (*this)(std::vector{one}); }
  Tensor operator()(const std::string& one) const { return (*this)(std::vector{one}); }
  Tensor operator()(const Tensor& tensor) const { return tensor.Reshaped({tensor.count()}); }
  Tensor operator()(const std::shared_ptr<const Graph>& /*body*/) const { return (*this)(std::vector<int64_t>()); }
};

struct ToSummary {
  ListSummary operator()(const std::vector<int64_t>& list) const { return {DType::kInt64, std::ssize(list)}; }
  ListSummary operator()(const std::vector<float>& list) const { return {DType::kFloat32, std::ssize(list)}; }
  ListSummary operator()(const std::vector<std::string>& list) const { return {DType::kString, std::ssize(list)}; }
  ListSummary operator()(int64_t /*one*/) const { return {DType::kInt64, 1}; }
  ListSummary operator()(float /*one*/) const { return {DType::kFloat32, 1}; }
  ListSummary operator()(const std::string& /*one*/) const { return {DType::kString, 1}; }
  ListSummary operator()(const Tensor& tensor) const { return {tensor.dtype(), tensor.count()}; }
  ListSummary operator()(const std::shared_ptr<const Graph>& /*body*/) const { return {}; }
};

}  // namespace

Tensor AttributeTensor(const Attributes& attributes, AttributeNames names) {
  for (const std::string_view name : names) {
    const Attribute* attribute = attributes.Find(name);
    if (attribute == nullptr) continue;
    if (Tensor tensor = std::visit(ToTensor(), *attribute); tensor.count() != 0) return tensor;
  }
  return {DType::kUndefined, {0}, nullptr};
}

Result<std::vector<double>> AttributeNumbers(const Attributes& attributes, AttributeNames names) {
  // The tables of a forest are long enough for the detour through a tensor to slow a load.
  const Attribute* first = attributes.Find(*names.begin());
  if (const auto* list = std::get_if<std::vector<int64_t>>(first); list != nullptr && !list->empty()) {
    return std::vector<double>(list->begin(), list->end());
  }
  if (const auto* list = std::get_if<std::vector<float>>(first); list != nullptr && !list->empty()) {
    return std::vector<double>(list->begin(), list->end());
  }
  const Tensor tensor = AttributeTensor(attributes, names);
  if (tensor.count() != 0 && !Contains(kReals, tensor.dtype())) {
    return InvalidModel("attribute \"{}\" holds {}, but must hold real numbers", *names.begin(), tensor.dtype());
  }
  std::vector<double> numbers(tensor.count());
  for (size_t index = 0; index < numbers.size(); ++index) numbers[index] = tensor.DoubleAt(index);
  return numbers;
}

ListSummary SummariseAttribute(const Attributes& attributes, AttributeNames names) {
  for (const std::string_view name : names) {
    const Attribute* attribute = attributes.Find(name);
    if (attribute == nullptr) continue;
    if (const ListSummary summary = std::visit(ToSummary(), *attribute); summary.count != 0) return summary;
  }
  return {};
}

}  // namespace upflow::ops
