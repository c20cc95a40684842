#pragma once

// One request to the operator compiler, as the rule of an Ascend IR operator sees it.

#include <map>
#include <set>
#include <span>
#include <string>

#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

struct Attribute {
  std::string_view kind;  // "Int", "ListInt" and so on, as the IR names them.
  Dims integers;
  std::vector<float> reals;
  std::string text;
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

// What the compile options make of float32.
struct Precision {
  bool lowers_vectors;
  int8_t convolution_math;
  int8_t matmul_math;
};

// Each accessor keeps its first error in `status` and returns something harmless.
class Operation {
 public:
  Operation(std::vector<Value> inputs, Attributes attributes, Precision precision)
      : inputs(std::move(inputs)), precision(precision), attributes_(std::move(attributes)) {}

  // A required input.
  Value operator[](size_t index);
  Value Optional(size_t index);
  // A required input of the type of input `model`.
  Value Like(size_t index, size_t model = 0);
  // The values of an input that fixes the output's shape.
  Dims Constant(size_t index);
  int64_t ConstantScalar(size_t index);

  // Without a fallback, the attribute is required.
  int64_t Int(const char* name, std::optional<int64_t> fallback = {});
  bool Bool(const char* name, bool fallback);
  double Float(const char* name, std::optional<double> fallback = {});
  aclDataType Type(const char* name, aclDataType fallback);
  std::string String(const char* name, const char* fallback);
  Dims Ints(const char* name, std::optional<Dims> fallback = {});

  // Fails if the caller gave an input or an attribute that the rule never asked for.
  Status CheckEverythingWasUsed() const;

  std::vector<Value> inputs;
  std::vector<aclFormat> formats;
  Precision precision;
  std::vector<Value> later_outputs;  // A rule returns its first output.
  Status status;

 private:
  const Attribute* Find(const char* name, std::string_view kind, bool is_required);
  void Fail(const Status& error);

  Attributes attributes_;
  std::set<std::string> used_attributes_;
  size_t used_inputs_ = 0;
};

struct IrOperator {
  std::string_view name;
  TypeSet types;
  Value (*rule)(Operation&);
  size_t data_input = 0;  // The input that `types` describes.
};

inline constexpr TypeSet kNonBool = kAllTypes - "bool";

// The emulator has only channels-first images.
Status RequireNchw(Operation& op, const char* default_format);

// Inputs, attributes and defaults are those that CANN 8.1 declares.
std::span<const IrOperator> LayerOperators();
std::span<const IrOperator> ArithmeticOperators();
std::span<const IrOperator> DataOperators();
const IrOperator* FindIrOperator(std::string_view name);

}  // namespace upflow::emulator
