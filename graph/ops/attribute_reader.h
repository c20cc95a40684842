#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// Reads a node's attributes into an operator's struct. It keeps the first error for Finish(), so that parsing is one
// expression, and it notes what was read: an attribute that nothing reads might have changed the result.
// An attribute without `if_absent` is required. An absent list is empty.
class AttributeReader {
 public:
  // `asked`, if given, collects the names that are asked for.
  explicit AttributeReader(const Node& node, std::vector<std::string>* asked = nullptr) : node_(node), asked_(asked) {}

  const Node& node() const { return node_; }
  bool Has(std::string_view name) const { return node_.attributes.Has(name); }

  int64_t Int(std::string_view name, std::optional<int64_t> if_absent = {});
  std::optional<int64_t> OptionalInt(std::string_view name);
  // From 1 to INT32_MAX, even after an error.
  int64_t Count(std::string_view name, std::optional<int64_t> if_absent = {});
  bool Flag(std::string_view name, bool if_absent = false);
  float Float(std::string_view name, std::optional<float> if_absent = {});
  std::optional<float> OptionalFloat(std::string_view name);
  std::string String(std::string_view name, std::optional<std::string_view> if_absent = {});
  std::vector<int64_t> Ints(std::string_view name);
  std::vector<float> Floats(std::string_view name);
  std::vector<std::string> Strings(std::string_view name);
  Tensor TensorValue(std::string_view name);
  std::shared_ptr<const Graph> Body(std::string_view name);
  // The number of an element type.
  DType ElementType(std::string_view name, std::optional<DType> if_absent = {});
  // A string, as the enumerator with its position in `spellings`. The first is the default.
  template <class Enum>
  Enum Choice(std::string_view name, std::initializer_list<std::string_view> spellings) {
    return static_cast<Enum>(PositionIn(name, spellings));
  }
  // The attribute itself, without a copy. Null if it is absent.
  const Attribute* Find(std::string_view name);
  // For those that cannot change a result.
  void Ignore(std::initializer_list<std::string_view> names);

  void Fail(Status error);
  // The first error so far.
  const Status& status() const { return status_; }
  // The same, or else the refusal of an attribute that was not read.
  Status Finish() const;

 private:
  template <class T>
  T Take(std::string_view name, Result<T> attribute);
  size_t PositionIn(std::string_view name, std::initializer_list<std::string_view> spellings);

  const Node& node_;
  std::vector<std::string>* asked_;
  uint64_t was_read_ = 0;  // By position. No operator has as many attributes as this has bits.
  Status status_;
};

// The attributes of a node, as the struct that defines its operator.
template <class Op>
Result<Op> Parse(const Node& node) {
  AttributeReader reader(node);
  Result<Op> op = Op::Parse(reader);
  UF_RETURN_IF_ERROR(op.ok() ? reader.Finish() : reader.status());
  return op;
}

// The same for a node that has passed its shape rule, as all do that reach a pass or a backend.
template <class Op>
Op As(const Node& node) {
  Result<Op> op = Parse<Op>(node);
  if (!op.ok()) throw std::logic_error(op.status().message());
  return *std::move(op);
}

}  // namespace upflow::ops
