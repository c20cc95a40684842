#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"
#include "graph/shape/type.h"

namespace upflow::onnx {

// Writes what one node means in ONNX's own operators. It keeps the first error for Finish(), so that a definition reads
// like its formula.
class BodyWriter {
 public:
  static constexpr int kOpset = 24;
  using Name = std::string;  // Of a value; empty for an absent one.
  using Settings = std::vector<Attributes::Entry>;
  struct Step {
    std::string op;
    std::vector<Name> inputs;
    std::vector<Name> outputs;
    Settings attributes;
  };

  // An absent input has an undefined dtype.
  BodyWriter(Attributes attributes, std::span<const Type> inputs, std::vector<bool> wanted_outputs);

  bool has_input(size_t index) const { return index < types_.size() && types_[index].dtype != DType::kUndefined; }
  bool wants_output(size_t index) const { return index < wanted_.size() && wanted_[index]; }
  DType dtype(size_t input = 0) const { return has_input(input) ? types_[input].dtype : DType::kFloat32; }
  // These fail unless the answer is known at load.
  int64_t RankOf(size_t input);
  int64_t LastExtentOf(size_t input);

  // An attribute that is never read must be zero, because it may change the meaning.
  int64_t IntAttribute(std::string_view name, std::optional<int64_t> if_absent = {});
  int64_t CountAttribute(std::string_view name);  // Required, and positive.
  float FloatAttribute(std::string_view name, float if_absent);
  std::vector<int64_t> IntsAttribute(std::string_view name);
  Settings PassOn(std::initializer_list<std::string_view> names);  // Those that the node has.
  void IgnoreAttributes(std::initializer_list<std::string_view> names) { read_.insert(names.begin(), names.end()); }

  // An input that is never read must be absent.
  Name Input(size_t index);
  Name OptionalInput(size_t index) { return has_input(index) ? Input(index) : ""; }
  void Output(size_t index, const Name& value);
  void Fail(Status error);

  Name Op(std::string op, std::vector<Name> inputs, Settings attributes = {});
  std::vector<Name> OpWithOutputs(std::string op, std::vector<Name> inputs, size_t count, Settings attributes = {});
  Name Constant(Tensor value);
  Name Int(int64_t value);
  Name Ints(const std::vector<int64_t>& values);
  Name Real(double value, DType dtype = DType::kFloat32);
  Name Cast(const Name& x, DType to) { return Op("Cast", {x}, {{"to", static_cast<int64_t>(to)}}); }
  Name AddIfPresent(const Name& x, const Name& y) { return x.empty() || y.empty() ? x + y : Op("Add", {x, y}); }
  Name Reshape(const Name& x, const std::vector<int64_t>& shape) { return Op("Reshape", {x, Ints(shape)}); }
  Name Slice(const Name& x, int64_t axis, const Name& start, const Name& end) {
    return Op("Slice", {x, start, end, Ints({axis})});
  }
  Name Pick(const Name& x, int64_t axis, int64_t index) { return Op("Gather", {x, Int(index)}, {{"axis", axis}}); }
  // As a list of one, which is what Slice() and List() take.
  Name Extent(const Name& x, int64_t axis) { return Op("Gather", {Op("Shape", {x}), Ints({axis})}); }
  Name List(std::vector<Name> parts) { return Op("Concat", std::move(parts), {{"axis", 0}}); }
  // 0, 1, ... for each position along an axis.
  Name Positions(const Name& x, int64_t axis) { return Op("Range", {Int(0), Pick(Op("Shape", {x}), 0, axis), Int(1)}); }

  static Name InputName(size_t index) { return fmt::format("input{}", index); }
  const std::vector<Name>& outputs() const { return outputs_; }
  Result<std::vector<Step>> Finish();

 private:
  template <class T>
  T Read(std::string_view name, Result<T> attribute);

  Attributes attributes_;
  std::span<const Type> types_;
  std::vector<bool> wanted_;
  std::set<std::string_view> read_;
  std::set<size_t> read_inputs_;
  std::vector<Step> steps_;
  std::vector<Name> outputs_;
  Status status_;
};

}  // namespace upflow::onnx
