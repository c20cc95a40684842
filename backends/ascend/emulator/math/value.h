#pragma once

// An operator is written once, as an expression over Values. Building the expression checks types and shapes, which
// is CANN's phase 1 or compile; evaluating it is the kernel. A Value that failed its checks carries the error, and
// passes it on to everything built from it.

#include <functional>
#include <map>

#include "backends/ascend/emulator/math/view.h"
#include "graph/base/status.h"

namespace upflow::emulator {

// The evaluated operands of a kernel, merged.
using Operands = const std::vector<View>&;

class Value {
 public:
  enum Trait : uint8_t { kMovesData = 0, kArithmetic = 1, kNeedsWorkspace = 2 };
  using Rule = std::function<Result<View>(Operands)>;

  Value();  // An optional argument that is absent.
  Value(Status error);
  Value(aclDataType type, Dims dims, std::vector<Value> operands, Rule rule, int traits = kMovesData);
  Value(const Value&);
  Value& operator=(const Value&);
  ~Value();

  // The tensor that Evaluator is given at `tensor_index`.
  static Value Argument(size_t tensor_index, aclDataType type, Dims dims, aclFormat format);
  static Value Constant(aclDataType type, Dims dims, Cells cells);

  explicit operator bool() const { return node_ != nullptr; }
  Status status() const;

  aclDataType type() const;
  aclFormat format() const;
  const Dims& dims() const;
  int64_t rank() const;
  int64_t count() const;
  // A negative axis counts from the end; one that does not exist has extent 1.
  int64_t dim(int64_t axis) const;
  // Whether any step of the expression has `trait`.
  bool Has(Trait trait) const;

  // Empty unless this is a Constant.
  const Cells& constant() const;
  // The first element of a Constant.
  double AsReal() const;
  int64_t AsWhole() const;

 private:
  friend class Evaluator;
  struct Node;
  const Node& node() const;

  std::shared_ptr<Node> node_;
};

// "f32[2, 3]".
std::string ToString(const Value& value);

// A Value whose `kernel` fills every cell of the result.
Value Compute(aclDataType type, const Dims& dims, std::vector<Value> operands, int traits,
              std::function<Status(Operands, Cell* out)> kernel);

Value Real(double value);
Value Whole(int64_t value);

// The first error among `values`.
Status Check(std::initializer_list<Value> values);
Status RequireType(const char* name, const Value& value, TypeSet types);
// An absent value passes each of these.
Status RequireRank(const char* name, const Value& value, int64_t lowest, int64_t highest);
Status RequireLike(const char* name, const Value& value, aclDataType type, const Dims& dims);
// A tensor of rank 0 counts as having one axis, as it does in aclnn.
Result<int64_t> ResolveAxis(int64_t axis, const Value& value);

// Evaluates each step once, however many results use it.
class Evaluator {
 public:
  explicit Evaluator(std::vector<View> arguments) : arguments_(std::move(arguments)) {}
  Result<View> Evaluate(const Value& value);

 private:
  std::vector<View> arguments_;
  std::map<const void*, View> shared_;
};

}  // namespace upflow::emulator

// Returns an InvalidArgument with the given message unless `condition` holds.
#define UF_EMU_REQUIRE(condition, ...)                                                               \
  do {                                                                                               \
    if (const bool uf_holds = (condition); !uf_holds) return ::upflow::InvalidArgument(__VA_ARGS__); \
  } while (false)
