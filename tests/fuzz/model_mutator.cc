// Changes a model's fields instead of its bytes, since nearly every change of a byte ends in protobuf's parser.

#include <onnx/defs/schema.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <random>

#include "graph/onnx/schemas.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/onnx/translations.h"
#include "graph/ops/op.h"
#include "graph/ops/rule.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace upflow::onnx {
namespace {

using Attribute = proto::AttributeProto;

constexpr int64_t kExtremeInts[] = {63,           64,        65,           255,       4096,          65536,
                                    1 << 30,      INT32_MAX, INT32_MIN,    1LL << 31, 1LL << 32,     1LL << 52,
                                    1LL << 60,    1LL << 62, -(1LL << 62), INT64_MAX, INT64_MAX - 1, INT64_MIN,
                                    INT64_MIN + 1};
constexpr double kReals[] = {0,   -0.0, 1,    -1,    0.5,  2,        1e-7,      1e-38,
                             1e4, 1e10, 1e19, -1e19, 3e38, HUGE_VAL, -HUGE_VAL, NAN};
constexpr int64_t kMostElements = 512;

class Mutator {
 public:
  Mutator(proto::ModelProto& model, unsigned seed) : model_(model), random_(seed) {}

  void Mutate() {
    constexpr void (Mutator::* kChanges[])() = {
        &Mutator::ChangeAttribute, &Mutator::ChangeAttribute, &Mutator::AddAttribute,   &Mutator::ChangeElement,
        &Mutator::ChangeElement,   &Mutator::ReshapeTensor,   &Mutator::ReplaceExtent,  &Mutator::ChangeElementType,
        &Mutator::ChangeInput,     &Mutator::FreeConstant,    &Mutator::ChangeOperator, &Mutator::ChangeOpset,
        &Mutator::Rewire,          &Mutator::ChangeOutputs,   &Mutator::AppendNode,     &Mutator::DropSomething};
    do {
      Survey();
      (this->*Pick(kChanges))();
    } while (OneIn(2));
  }

  // Appends the nodes of another model, one of which then reads a result of this one.
  void Splice(const proto::ModelProto& other) {
    Survey();
    proto::GraphProto added = other.graph();
    Rename(added, std::to_string(Below(100)));
    if (added.node_size() > 0) {
      if (std::string* input = PickFrom(*added.mutable_node(Below(added.node_size()))->mutable_input())) {
        *input = Pick(names_);
      }
    }
    model_.mutable_graph()->MergeFrom(added);
    model_.mutable_functions()->MergeFrom(other.functions());
    model_.mutable_opset_import()->MergeFrom(other.opset_import());
  }

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  bool OneIn(size_t chances) { return Below(chances) == 0; }
  template <class Range>
  auto Pick(const Range& items) -> std::remove_cvref_t<decltype(items[0])> {
    return std::empty(items) ? std::remove_cvref_t<decltype(items[0])>() : items[Below(std::size(items))];
  }
  template <class Message>
  Message* PickFrom(Repeated<Message>& items) {
    return items.empty() ? nullptr : &items[Below(items.size())];
  }
  template <class Message>
  void DropFrom(Repeated<Message>& items) {
    if (!items.empty()) items.erase(items.begin() + Below(items.size()));
  }

  int64_t Int() { return OneIn(4) ? Pick(kExtremeInts) : static_cast<int64_t>(Below(10)) - 3; }
  int64_t Extent() { return OneIn(16) ? Int() : Below(5); }
  int ElementType() { return OneIn(2) ? Pick(std::array{1, 6, 7, 9}) : Below(28); }
  std::string Text(std::string text) {
    const size_t size = text.size();
    text.resize(size + 24);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    return text;
  }

  template <class T, class Make>
  void ChangeList(google::protobuf::RepeatedField<T>& list, const Make& make) {
    if (list.empty() || OneIn(6)) return list.Add(make());
    if (OneIn(6)) return list.RemoveLast();
    if (OneIn(6)) return std::fill(list.begin(), list.end(), make());
    list[Below(list.size())] = make();
  }

  void Survey() {
    graphs_ = {};
    nodes_ = {};
    tensors_ = {};
    attributes_ = {};
    names_ = {""};
    Survey(*model_.mutable_graph());
    for (proto::FunctionProto& function : *model_.mutable_functions()) Survey(*function.mutable_node());
  }
  void Survey(proto::GraphProto& graph) {
    graphs_.push_back(&graph);
    for (const proto::ValueInfoProto& input : graph.input()) names_.push_back(input.name());
    for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
      tensors_.push_back(&tensor);
      names_.push_back(tensor.name());
    }
    Survey(*graph.mutable_node());
  }
  void Survey(Repeated<proto::NodeProto>& nodes) {
    for (proto::NodeProto& node : nodes) {
      nodes_.push_back(&node);
      names_.insert(names_.end(), node.output().begin(), node.output().end());
      for (Attribute& attribute : *node.mutable_attribute()) {
        attributes_.push_back(&attribute);
        if (attribute.has_t()) tensors_.push_back(attribute.mutable_t());
        if (attribute.has_g()) Survey(*attribute.mutable_g());
      }
    }
  }

  static void Rename(proto::GraphProto& graph, const std::string& suffix) {
    const auto rename = [&](std::string& name) { name += name.empty() ? "" : suffix; };
    for (proto::ValueInfoProto& input : *graph.mutable_input()) rename(*input.mutable_name());
    for (proto::ValueInfoProto& output : *graph.mutable_output()) rename(*output.mutable_name());
    for (proto::TensorProto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
    for (proto::NodeProto& node : *graph.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), rename);
      std::ranges::for_each(*node.mutable_output(), rename);
      for (Attribute& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) Rename(*attribute.mutable_g(), suffix);
      }
    }
  }

  void Change(Attribute& attribute) {
    switch (attribute.type()) {
      case Attribute::INT:
        return attribute.set_i(attribute.name() == "to" ? ElementType() : Int());
      case Attribute::FLOAT:
        return attribute.set_f(Pick(kReals));
      case Attribute::STRING:
        return attribute.set_s(Text(attribute.s()));
      case Attribute::INTS:
        return ChangeList(*attribute.mutable_ints(), [&] { return Int(); });
      case Attribute::FLOATS:
        return ChangeList(*attribute.mutable_floats(), [&] { return static_cast<float>(Pick(kReals)); });
      case Attribute::STRINGS:
        if (std::string* text = PickFrom(*attribute.mutable_strings()); text != nullptr && !OneIn(4)) {
          *text = Text(*text);
        } else {
          attribute.add_strings(text != nullptr ? *text : "");
        }
        return;
      default:
        return;
    }
  }

  void ChangeAttribute() {
    Attribute* attribute = Pick(attributes_);
    if (attribute == nullptr) return AddAttribute();
    if (OneIn(20))
      attribute->set_type(static_cast<Attribute::AttributeType>(Below(Attribute::AttributeType_ARRAYSIZE)));
    Change(*attribute);
  }

  void AddAttribute() {
    proto::NodeProto* node = Pick(nodes_);
    if (node == nullptr) return;
    RegisterSchemas();
    const auto* schema =
        proto::OpSchemaRegistry::Schema(node->op_type(), OneIn(4) ? Below(20) : INT_MAX, node->domain());
    if (schema == nullptr || schema->attributes().empty()) return;
    const auto& [name, definition] = *std::next(schema->attributes().begin(), Below(schema->attributes().size()));
    const auto same = std::ranges::find(*node->mutable_attribute(), name, &Attribute::name);
    if (same != node->attribute().end()) return Change(*same);
    Attribute& attribute = *node->add_attribute() = definition.default_value;
    attribute.set_name(name);
    attribute.set_type(definition.type);
    for (size_t count = 1 + Below(4); count > 0; --count) Change(attribute);
  }

  // Gives a tensor another header, with as many of its elements, repeated, as that needs. `edit` may then change them.
  template <class Edit>
  void Rewrite(proto::TensorProto& message, int type, Extents dims, const Edit& edit) {
    RawDataSource no_files;
    const Result<Tensor> old = ReadTensor(message, no_files);
    const DType dtype = DTypeFromOnnx(type).value_or(DType::kFloat32);
    if (!ByteSize(dtype, dims).ok() || CountOf(dims) > kMostElements) return;
    const bool has_numbers = old.ok() && old->count() > 0 && ops::Contains(ops::kReals, old->dtype());
    Tensor tensor = *Tensor::Allocate(dtype, dims);
    std::fill_n(tensor.mutable_data(), tensor.byte_size(), std::byte{0});
    const bool is_real = ops::Contains(ops::kReals, dtype);
    for (int64_t i = 0; i < tensor.count(); ++i) {
      if (old.ok() && old->dtype() == dtype && old->count() > 0) {
        std::memcpy(tensor.mutable_data() + i * SizeOf(dtype), old->data() + i % old->count() * SizeOf(dtype),
                    SizeOf(dtype));
      } else if (has_numbers && is_real) {
        StoreDouble(dtype, tensor.mutable_data(), i, old->DoubleAt(i % old->count()));
      }
    }
    if (is_real && tensor.count() > 0) edit(tensor);
    proto::TensorProto rewritten;
    rewritten.set_name(message.name());
    WriteTensor(tensor, rewritten);
    message = rewritten;
  }
  void Rewrite(proto::TensorProto& message, int type, Extents dims) {
    Rewrite(message, type, std::move(dims), [](const Tensor& /*tensor*/) {});
  }
  static Extents DimsOf(const proto::TensorProto& message) { return {message.dims().begin(), message.dims().end()}; }

  void ChangeElement() {
    proto::TensorProto* message = Pick(tensors_);
    if (message == nullptr) return;
    if (std::string* text = PickFrom(*message->mutable_string_data())) {
      *text = Text(*text);
      return;
    }
    Rewrite(*message, message->data_type(), DimsOf(*message), [&](const Tensor& tensor) {
      do {
        const int64_t index = Below(tensor.count());
        if (IsFloat(tensor.dtype())) StoreDouble(tensor.dtype(), tensor.mutable_data(), index, Pick(kReals));
        if (!IsFloat(tensor.dtype())) StoreInt(tensor.dtype(), tensor.mutable_data(), index, Int());
      } while (OneIn(2));
    });
  }

  void ReshapeTensor() {
    proto::TensorProto* message = Pick(tensors_);
    if (message == nullptr) return;
    google::protobuf::RepeatedField<int64_t> dims = message->dims();
    do {
      ChangeList(dims, [&] { return Extent(); });
    } while (OneIn(3));
    Rewrite(*message, message->data_type(), {dims.begin(), dims.end()});
  }

  // In all tensors at once, so that they still agree.
  void ReplaceExtent() {
    const proto::TensorProto* sample = Pick(tensors_);
    if (sample == nullptr) return;
    const int64_t from = Pick(DimsOf(*sample));
    const int64_t to = Extent();
    for (proto::TensorProto* message : tensors_) {
      Extents dims = DimsOf(*message);
      std::ranges::replace(dims, from, to);
      Rewrite(*message, message->data_type(), dims);
    }
  }

  void ChangeElementType() {
    proto::TensorProto* sample = Pick(tensors_);
    if (sample == nullptr) return;
    const int from = sample->data_type();
    const int to = ElementType();
    for (proto::TensorProto* message : OneIn(3) ? std::vector{sample} : tensors_) {
      if (message->data_type() == from) Rewrite(*message, to, DimsOf(*message));
    }
  }

  void ChangeInput() {
    proto::ValueInfoProto* input = PickFrom(*Pick(graphs_)->mutable_input());
    if (input == nullptr) return FreeConstant();
    proto::TypeProto::Tensor& type = *input->mutable_type()->mutable_tensor_type();
    if (type.elem_type() == 0 || OneIn(8)) type.set_elem_type(ElementType());
    if (OneIn(6)) return type.clear_shape();
    auto& dims = *type.mutable_shape()->mutable_dim();
    if (OneIn(6)) return DropFrom(dims);
    proto::TensorShapeProto::Dimension& dim = dims.empty() || OneIn(6) ? *dims.Add() : *PickFrom(dims);
    if (OneIn(2)) return dim.set_dim_value(Int());
    dim.set_dim_param(Pick(std::array{"", "N", "M"}));
  }

  // Makes an input of an initializer.
  void FreeConstant() {
    proto::GraphProto& graph = *model_.mutable_graph();
    proto::TensorProto* tensor = PickFrom(*graph.mutable_initializer());
    if (tensor == nullptr) return;
    proto::ValueInfoProto& input = *graph.add_input();
    input.set_name(tensor->name());
    proto::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor->data_type());
    proto::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t extent : tensor->dims()) shape.add_dim()->set_dim_value(OneIn(3) ? -1 : extent);
    if (OneIn(8)) return;  // It stays as the default.
    tensor->Swap(&*graph.mutable_initializer()->rbegin());
    graph.mutable_initializer()->RemoveLast();
  }

  void SetOperator(proto::NodeProto& node) {
    const OpDef& op = *Pick(AllOps());
    const Translation other = Pick(AllTranslations());
    const bool is_other = OneIn(10);
    node.set_op_type(std::string(is_other ? other.name : op.name));
    node.set_domain(std::string(is_other ? other.domain : op.domain));
    auto& imports = *model_.mutable_opset_import();
    if (std::ranges::count(imports, node.domain(), &proto::OperatorSetIdProto::domain) > 0) return;
    imports.Add()->set_domain(node.domain());
    imports.rbegin()->set_version(is_other ? 1 : op.since_opset);
  }

  void ChangeOperator() {
    if (proto::NodeProto* node = Pick(nodes_)) SetOperator(*node);
  }

  void ChangeOpset() {
    if (OneIn(8)) model_.set_ir_version(Below(14));
    if (proto::OperatorSetIdProto* import = PickFrom(*model_.mutable_opset_import())) import->set_version(Below(29));
  }

  void Rewire() {
    proto::NodeProto* node = Pick(nodes_);
    if (node == nullptr) return;
    *(node->input().empty() || OneIn(3) ? node->add_input() : PickFrom(*node->mutable_input())) = Pick(names_);
  }

  std::string NewOutput() {
    std::string name = "v" + std::to_string(Below(10'000));
    model_.mutable_graph()->add_output()->set_name(name);
    return name;
  }

  void ChangeOutputs() {
    proto::NodeProto* node = Pick(nodes_);
    if (node == nullptr) return;
    if (OneIn(2)) return node->add_output(OneIn(3) ? "" : NewOutput());
    if (std::string* output = PickFrom(*node->mutable_output())) {
      for (proto::GraphProto* graph : graphs_) {
        for (proto::ValueInfoProto& port : *graph->mutable_output()) {
          if (port.name() == *output) port.set_name(Pick(names_));
        }
      }
      output->clear();
    }
  }

  void AppendNode() {
    proto::NodeProto node;
    if (const proto::NodeProto* sample = Pick(nodes_); sample != nullptr && OneIn(2)) {
      node = *sample;
      if (std::string* input = PickFrom(*node.mutable_input())) *input = Pick(names_);
    } else {
      SetOperator(node);
      for (size_t count = 1 + Below(2) + Below(2); count > 0; --count) node.add_input(Pick(names_));
      node.add_output("");
    }
    for (std::string& output : *node.mutable_output()) output = NewOutput();
    *model_.mutable_graph()->add_node() = node;
  }

  void DropSomething() {
    proto::NodeProto* node = Pick(nodes_);
    if (node == nullptr || OneIn(4)) return DropFrom(*Pick(graphs_)->mutable_output());
    if (OneIn(2)) return DropFrom(*node->mutable_attribute());
    DropFrom(OneIn(4) ? *node->mutable_output() : *node->mutable_input());
  }

  proto::ModelProto& model_;
  std::mt19937 random_;
  // Valid until the next change.
  std::vector<proto::GraphProto*> graphs_;
  std::vector<proto::NodeProto*> nodes_;
  std::vector<proto::TensorProto*> tensors_;
  std::vector<Attribute*> attributes_;
  std::vector<std::string> names_;
};

// 0 tells libFuzzer to try again.
size_t Serialize(const proto::ModelProto& model, uint8_t* out, size_t max_size) {
  const size_t size = model.ByteSizeLong();
  return size <= max_size && model.SerializeToArray(out, static_cast<int>(size)) ? size : 0;
}

}  // namespace
}  // namespace upflow::onnx

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  upflow_onnx::ModelProto model;
  if (seed % 8 == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, max_size);
  upflow::onnx::Mutator(model, seed).Mutate();
  return upflow::onnx::Serialize(model, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* out, size_t max_size, unsigned seed) {
  upflow_onnx::ModelProto model;
  upflow_onnx::ModelProto other;
  // libFuzzer would cross as often as it mutates, and its corpus would grow large and slow.
  if (seed % 8 != 0 || !model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size))) {
    return 0;
  }
  upflow::onnx::Mutator(model, seed).Splice(other);
  return upflow::onnx::Serialize(model, out, max_size);
}
