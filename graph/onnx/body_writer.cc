#include "graph/onnx/body_writer.h"

namespace upflow::onnx {
namespace {

bool IsTurnedOff(const Attribute& attribute) {
  if (const auto* number = std::get_if<int64_t>(&attribute)) return *number == 0;
  const auto* text = std::get_if<std::string>(&attribute);
  return text != nullptr && *text == "NONE";
}

}  // namespace

BodyWriter::BodyWriter(Attributes attributes, std::span<const Type> inputs, std::vector<bool> wanted_outputs)
    : attributes_(std::move(attributes)),
      types_(inputs),
      wanted_(std::move(wanted_outputs)),
      outputs_(wanted_.size()) {}

int64_t BodyWriter::RankOf(size_t input) {
  if (!Input(input).empty() && types_[input].shape) return types_[input].rank();
  Fail(Unsupported("the rank of input {} must be known when the model is loaded", input));
  return 0;
}

int64_t BodyWriter::LastExtentOf(size_t input) {
  if (RankOf(input) > 0) {
    const Dim& extent = types_[input].shape->back();
    if (extent.is_static() && extent.value() > 0 && extent.value() <= INT32_MAX) return extent.value();
  }
  Fail(Unsupported("the last extent of input {} must be fixed and positive", input));
  return 1;
}

template <class T>
T BodyWriter::Read(std::string_view name, Result<T> attribute) {
  read_.insert(name);
  Fail(attribute.status());
  return attribute.ok() ? *std::move(attribute) : T();
}

int64_t BodyWriter::IntAttribute(std::string_view name, std::optional<int64_t> if_absent) {
  return Read(name, attributes_.Int(name, if_absent));
}

int64_t BodyWriter::CountAttribute(std::string_view name) {
  const int64_t count = IntAttribute(name);
  if (count >= 1 && count <= INT32_MAX) return count;
  Fail(InvalidModel("attribute \"{}\" is {}, but must be 1 to {}", name, count, INT32_MAX));
  return 1;
}

float BodyWriter::FloatAttribute(std::string_view name, float if_absent) {
  return Read(name, attributes_.Float(name, if_absent));
}

std::vector<int64_t> BodyWriter::IntsAttribute(std::string_view name) { return Read(name, attributes_.Ints(name)); }

BodyWriter::Settings BodyWriter::PassOn(std::initializer_list<std::string_view> names) {
  Settings settings;
  for (const std::string_view name : names) {
    read_.insert(name);
    if (const Attribute* value = attributes_.Find(name)) settings.push_back({std::string(name), *value});
  }
  return settings;
}

BodyWriter::Name BodyWriter::Input(size_t index) {
  read_inputs_.insert(index);
  if (has_input(index)) return InputName(index);
  Fail(InvalidModel("input {} is missing, but is required", index));
  return "";
}

void BodyWriter::Output(size_t index, const Name& value) {
  if (wants_output(index)) outputs_[index] = value;
}

void BodyWriter::Fail(Status error) {
  if (status_.ok()) status_ = std::move(error);
}

BodyWriter::Name BodyWriter::Op(std::string op, std::vector<Name> inputs, Settings attributes) {
  return OpWithOutputs(std::move(op), std::move(inputs), 1, std::move(attributes)).front();
}

std::vector<BodyWriter::Name> BodyWriter::OpWithOutputs(std::string op, std::vector<Name> inputs, size_t count,
                                                        Settings attributes) {
  std::vector<Name> outputs(count);
  for (size_t index = 0; index < count; ++index) outputs[index] = fmt::format("{}{}_{}", op, steps_.size(), index);
  steps_.push_back({std::move(op), std::move(inputs), outputs, std::move(attributes)});
  return outputs;
}

BodyWriter::Name BodyWriter::Constant(Tensor value) { return Op("Constant", {}, {{"value", std::move(value)}}); }

BodyWriter::Name BodyWriter::Int(int64_t value) { return Constant(Tensor::FromInts(DType::kInt64, {}, {&value, 1})); }

BodyWriter::Name BodyWriter::Ints(const std::vector<int64_t>& values) {
  return Constant(Tensor::FromInts(DType::kInt64, {std::ssize(values)}, values));
}

BodyWriter::Name BodyWriter::Real(double value, DType dtype) {
  if (IsFloat(dtype)) return Constant(Tensor::FromDoubles(dtype, {}, {&value, 1}));
  Fail(InvalidModel("it is given {}, but takes floats", dtype));
  return "";
}

Result<std::vector<BodyWriter::Step>> BodyWriter::Finish() {
  UF_RETURN_IF_ERROR(status_);
  for (const auto& [name, value] : attributes_.entries()) {
    if (!read_.contains(name) && !IsTurnedOff(value)) return Unsupported("attribute \"{}\" is not supported", name);
  }
  for (size_t index = 0; index < types_.size(); ++index) {
    if (has_input(index) && !read_inputs_.contains(index)) return Unsupported("input {} is not supported here", index);
  }
  for (size_t index = 0; index < wanted_.size(); ++index) {
    if (wanted_[index] && outputs_[index].empty()) return Unsupported("output {} is not supported", index);
  }
  return std::move(steps_);
}

}  // namespace upflow::onnx
