#include "graph/ops/attribute_reader.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace upflow::ops {
namespace {

uint64_t BitOf(size_t position) {
  return position < std::numeric_limits<uint64_t>::digits ? uint64_t{1} << position : 0;
}

}  // namespace

const Attribute* AttributeReader::Find(std::string_view name) {
  if (asked_ != nullptr) asked_->emplace_back(name);
  const std::vector<Attributes::Entry>& entries = node_.attributes.entries();
  const auto found = std::ranges::find(entries, name, &Attributes::Entry::name);
  if (found == entries.end()) return nullptr;
  was_read_ |= BitOf(found - entries.begin());
  return &found->value;
}

template <class T>
T AttributeReader::Take(std::string_view name, Result<T> attribute) {
  Find(name);
  if (attribute.ok()) return *std::move(attribute);
  Fail(attribute.status());
  return T();
}

int64_t AttributeReader::Int(std::string_view name, std::optional<int64_t> if_absent) {
  return Take(name, node_.attributes.Int(name, if_absent));
}

std::optional<int64_t> AttributeReader::OptionalInt(std::string_view name) {
  return Find(name) != nullptr ? std::optional(Int(name)) : std::nullopt;
}

int64_t AttributeReader::Count(std::string_view name, std::optional<int64_t> if_absent) {
  const int64_t count = Int(name, if_absent);
  if (count >= 1 && count <= INT32_MAX) return count;
  Fail(InvalidModel("attribute \"{}\" is {}, but must be 1 to {}", name, count, INT32_MAX));
  return 1;
}

bool AttributeReader::Flag(std::string_view name, bool if_absent) {
  return Take(name, node_.attributes.Flag(name, if_absent));
}

float AttributeReader::Float(std::string_view name, std::optional<float> if_absent) {
  return Take(name, node_.attributes.Float(name, if_absent));
}

std::optional<float> AttributeReader::OptionalFloat(std::string_view name) {
  return Find(name) != nullptr ? std::optional(Float(name)) : std::nullopt;
}

std::string AttributeReader::String(std::string_view name, std::optional<std::string_view> if_absent) {
  return Take(name, node_.attributes.String(name, if_absent));
}

std::vector<int64_t> AttributeReader::Ints(std::string_view name) { return Take(name, node_.attributes.Ints(name)); }

std::vector<float> AttributeReader::Floats(std::string_view name) { return Take(name, node_.attributes.Floats(name)); }

std::vector<std::string> AttributeReader::Strings(std::string_view name) {
  return Take(name, node_.attributes.Strings(name));
}

Tensor AttributeReader::TensorValue(std::string_view name) { return Take(name, node_.attributes.TensorValue(name)); }

std::shared_ptr<const Graph> AttributeReader::Body(std::string_view name) {
  return Take(name, node_.attributes.Body(name));
}

DType AttributeReader::ElementType(std::string_view name, std::optional<DType> if_absent) {
  if (if_absent && Find(name) == nullptr) return *if_absent;
  const int64_t number = Int(name);
  if (const std::optional<DType> dtype = DTypeFromOnnx(number)) return *dtype;
  Fail(Unsupported("attribute \"{}\" is {}, which is not an element type that this runtime knows", name, number));
  return DType::kFloat32;
}

size_t AttributeReader::PositionIn(std::string_view name, std::initializer_list<std::string_view> spellings) {
  const std::string given = String(name, *spellings.begin());
  const auto* found = std::ranges::find(spellings, given);
  if (found != spellings.end()) return found - spellings.begin();
  Fail(InvalidModel("attribute \"{}\" is \"{}\", but must be one of {}", name, given, Joined(spellings)));
  return 0;
}

void AttributeReader::Ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) Find(name);
}

void AttributeReader::Fail(Status error) {
  if (status_.ok()) status_ = std::move(error);
}

Status AttributeReader::Finish() const {
  UF_RETURN_IF_ERROR(status_);
  const std::vector<Attributes::Entry>& entries = node_.attributes.entries();
  for (size_t position = 0; position < entries.size(); ++position) {
    if ((was_read_ & BitOf(position)) != 0) continue;
    return InvalidModel("the operator has no attribute \"{}\", and ignoring it might change the result",
                        entries[position].name);
  }
  return Ok();
}

}  // namespace upflow::ops
