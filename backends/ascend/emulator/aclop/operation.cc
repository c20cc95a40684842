#include "backends/ascend/emulator/aclop/operation.h"

#include <algorithm>

namespace upflow::emulator {

void Operation::Fail(const Status& error) {
  if (status.ok()) status = error;
}

Value Operation::Optional(size_t index) {
  used_inputs_ = std::max(used_inputs_, index + 1);
  return index < inputs.size() ? inputs[index] : Value();
}

Value Operation::operator[](size_t index) {
  if (const Value input = Optional(index)) return input;
  Fail(InvalidArgument("input {} is required", index));
  return status;
}

Value Operation::Like(size_t index, size_t model) {
  const Value input = (*this)[index];
  Fail(RequireLike("an input", input, (*this)[model].type(), input.dims()));
  return input;
}

Dims Operation::Constant(size_t index) {
  const Value input = (*this)[index];
  Fail(RequireType("an input", input, kIndices));
  if (std::ssize(input.constant()) != input.count()) Fail(InvalidArgument("input {} needs aclSetTensorConst", index));
  Dims values;
  for (const Cell cell : input.constant()) values.push_back(cell.whole);
  return values;
}

int64_t Operation::ConstantScalar(size_t index) {
  const Dims values = Constant(index);
  if (values.size() == 1) return values[0];
  Fail(InvalidArgument("input {} must hold one value", index));
  return 0;
}

const Attribute* Operation::Find(const char* name, std::string_view kind, bool is_required) {
  used_attributes_.insert(name);
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) {
    if (is_required) Fail(InvalidArgument("attribute {} is required", name));
    return nullptr;
  }
  if (found->second.kind == kind) return &found->second;
  Fail(InvalidArgument("attribute {} was set as {}, but is {}", name, found->second.kind, kind));
  return nullptr;
}

int64_t Operation::Int(const char* name, std::optional<int64_t> fallback) {
  const Attribute* attribute = Find(name, "Int", !fallback);
  return attribute != nullptr ? attribute->integers[0] : fallback.value_or(0);
}

bool Operation::Bool(const char* name, bool fallback) {
  const Attribute* attribute = Find(name, "Bool", false);
  return attribute != nullptr ? attribute->integers[0] != 0 : fallback;
}

double Operation::Float(const char* name, std::optional<double> fallback) {
  const Attribute* attribute = Find(name, "Float", !fallback);
  return attribute != nullptr ? attribute->reals[0] : fallback.value_or(0);
}

aclDataType Operation::Type(const char* name, aclDataType fallback) {
  const Attribute* attribute = Find(name, "Type", false);
  return attribute != nullptr ? static_cast<aclDataType>(attribute->integers[0]) : fallback;
}

std::string Operation::String(const char* name, const char* fallback) {
  const Attribute* attribute = Find(name, "String", false);
  return attribute != nullptr ? attribute->text : fallback;
}

Dims Operation::Ints(const char* name, std::optional<Dims> fallback) {
  const Attribute* attribute = Find(name, "ListInt", !fallback);
  return attribute != nullptr ? attribute->integers : std::move(fallback).value_or(Dims());
}

Status Operation::CheckEverythingWasUsed() const {
  for (size_t index = used_inputs_; index < inputs.size(); ++index) {
    UF_EMU_REQUIRE(!inputs[index], "input {} is one too many", index);
  }
  for (const auto& [name, attribute] : attributes_) {
    UF_EMU_REQUIRE(used_attributes_.contains(name), "there is no attribute {}; there are: {}", name,
                   Joined(used_attributes_));
  }
  return Ok();
}

Status RequireNchw(Operation& op, const char* default_format) {
  const std::string format = op.String("data_format", default_format);
  UF_EMU_REQUIRE(format == "NCHW" && op[0].rank() == 4, "data_format is {} and x {}; set NCHW and rank 4", format,
                 op[0]);
  return Ok();
}

const IrOperator* FindIrOperator(std::string_view name) {
  for (const auto family : {LayerOperators(), ArithmeticOperators(), DataOperators()}) {
    const auto found = std::ranges::find(family, name, &IrOperator::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

}  // namespace upflow::emulator
