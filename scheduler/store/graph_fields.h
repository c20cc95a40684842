#pragma once

// The IR in an archive. Each struct is taken apart by a structured binding, so a new member does not compile until it
// is listed here.

#include <string>
#include <vector>

#include "graph/base/archive.h"
#include "graph/ir/graph.h"
#include "graph/ir/model_interface.h"

namespace upflow {

void Fields(auto& visit, Dim& dim) {
  std::vector<int64_t> words;
  dim.Encode(words);
  visit(words);
  if (!visit.kReads) return;
  std::span<const int64_t> unread(words);
  const std::optional<Dim> decoded = Dim::Decode(unread);
  if (!decoded) return visit.Fail();
  dim = *decoded;
}

void StringsOf(auto& visit, Tensor& tensor) {
  std::vector<std::string> texts;
  for (int64_t index = 0; !visit.kReads && index < tensor.count(); ++index) {
    texts.emplace_back(tensor.data<StringRef>()[index].view());
  }
  visit(texts);
  if (std::ssize(texts) != tensor.count()) return visit.Fail();
  if (visit.kReads) tensor = Tensor::FromStrings(tensor.dims(), std::move(texts));
}

// One with a null pointer keeps only its type and shape.
void Fields(auto& visit, Tensor& tensor) {
  // Copying a larger one through an archive would cost more memory and time than reading the model does.
  constexpr size_t kLargest = size_t{256} << 20;
  DType dtype = tensor.dtype();
  Extents dims = tensor.dims();
  bool has_data = tensor.data() != nullptr;
  visit(dtype, dims, has_data);
  const Result<size_t> size = ByteSize(dtype, dims);
  if (!size.ok() || (has_data && *size > kLargest)) return visit.Fail();
  if (visit.kReads) tensor = Tensor(dtype, dims, nullptr);
  if (!has_data) return;
  if (dtype == DType::kString) return StringsOf(visit, tensor);
  if (visit.kReads && visit.Holds(*size)) {
    Result<Tensor> allocated = Tensor::Allocate(dtype, std::move(dims));
    if (!allocated.ok()) return visit.Fail();
    tensor = *std::move(allocated);
  }
  visit.Bytes(tensor.mutable_data(), *size);
}

void Fields(auto& visit, Attributes::Entry& entry) {
  auto& [name, value] = entry;
  visit(name, value);
}

void Fields(auto& visit, Attributes& attributes) {
  if (!visit.kReads) return visit(attributes.entries());
  std::vector<Attributes::Entry> entries;
  visit(entries);
  for (Attributes::Entry& entry : entries) attributes.Set(entry.name, std::move(entry.value));
}

void Fields(auto& visit, Type& type) {
  auto& [dtype, shape, contents, kind] = type;
  visit(dtype, shape, contents, kind);
}

void Fields(auto& visit, Value& value) {
  auto& [name, type, constant] = value;
  visit(name, type, constant);
}

void Fields(auto& visit, Node& node) {
  auto& [name, domain, op, opset, attributes, inputs, outputs, custom_op] = node;
  if (custom_op != nullptr) visit.Fail();  // It is code of the application's.
  visit(name, domain, op, opset, attributes, inputs, outputs);
}

void Fields(auto& visit, Port& port) {
  auto& [name, value, default_value] = port;
  visit(name, value, default_value);
}

void Fields(auto& visit, ModelInterface::Extent& extent) {
  auto& [value, name] = extent;
  visit(value, name);
}

void Fields(auto& visit, ModelInterface::Port& port) {
  auto& [name, shape, integer_keys, string_keys, is_sparse] = port;
  visit(name, shape, integer_keys, string_keys, is_sparse);
}

void Fields(auto& visit, ModelInterface::Property& property) {
  auto& [key, value] = property;
  visit(key, value);
}

void Fields(auto& visit, ModelInterface& model) {
  auto& [inputs, outputs, producer_name, domain, description, graph_name, graph_description, version, properties] =
      model;
  visit(inputs, outputs, producer_name, domain, description, graph_name, graph_description, version, properties);
}

void Fields(auto& visit, Graph& graph) {
  auto& [values, nodes, inputs, outputs, symbol_names, interface] = graph;
  visit(values, nodes, inputs, outputs, symbol_names, interface);
}

}  // namespace upflow
