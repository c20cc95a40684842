#include "graph/ops/attribute_tensor.h"

#include <bit>
#include <cmath>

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

}  // namespace

Tensor AttributeTensor(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Attribute* attribute = attributes.Find(name);
    if (attribute == nullptr) continue;
    if (Tensor tensor = std::visit(ToTensor(), *attribute); tensor.count() != 0) return tensor;
  }
  return {DType::kUndefined, {0}, nullptr};
}

Result<std::vector<double>> AttributeNumbers(const Attributes& attributes,
                                             std::initializer_list<std::string_view> names) {
  const Tensor tensor = AttributeTensor(attributes, names);
  if (tensor.count() != 0 && !Contains(kReals, tensor.dtype())) {
    return InvalidModel("attribute \"{}\" holds {}, but must hold real numbers", *names.begin(), tensor.dtype());
  }
  std::vector<double> numbers(tensor.count());
  for (size_t index = 0; index < numbers.size(); ++index) numbers[index] = tensor.DoubleAt(index);
  return numbers;
}

std::string KeyAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) return std::string(tensor.data<StringRef>()[index].view());
  if (!IsFloat(tensor.dtype())) return std::to_string(tensor.IntAt(index));
  const double value = tensor.DoubleAt(index) + 0.0;  // Adding zero turns -0 into 0.
  return std::isnan(value) ? "NaN" : std::to_string(std::bit_cast<uint64_t>(value));
}

}  // namespace upflow::ops
