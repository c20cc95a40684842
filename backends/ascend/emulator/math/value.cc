#include "backends/ascend/emulator/math/value.h"

#include <algorithm>

namespace upflow::emulator {

struct Value::Node {
  Status status;
  aclDataType type = ACL_DT_UNDEFINED;
  Dims dims;
  aclFormat format = ACL_FORMAT_ND;
  int traits = kMovesData;
  std::vector<Value> operands;
  Rule rule;  // Empty for an argument.
  size_t tensor_index = 0;
  Cells constant;
};

Value::Value() = default;
Value::Value(const Value&) = default;
Value& Value::operator=(const Value&) = default;
Value::~Value() = default;

Value::Value(Status error) : node_(std::make_shared<Node>()) { node_->status = std::move(error); }

Value::Value(aclDataType type, Dims dims, std::vector<Value> operands, Rule rule, int traits) : Value(Ok()) {
  for (const Value& operand : operands) {
    node_->status = operand ? operand.status() : NotFound("a required tensor is NULL");
    if (!node_->status.ok()) return;
    traits |= operand.node_->traits;
  }
  *node_ = {.type = type,
            .dims = std::move(dims),
            .traits = traits,
            .operands = std::move(operands),
            .rule = std::move(rule)};
}

Value Value::Argument(size_t tensor_index, aclDataType type, Dims dims, aclFormat format) {
  Value value(type, std::move(dims), {}, nullptr);
  value.node_->tensor_index = tensor_index;
  value.node_->format = format;
  return value;
}

Value Value::Constant(aclDataType type, Dims dims, Cells cells) {
  View view = View::New(type, dims);
  std::ranges::copy(cells, view.owner.get());
  Value value(type, std::move(dims), {}, [view](Operands) { return view; });
  value.node_->constant = std::move(cells);
  return value;
}

const Value::Node& Value::node() const {
  static const Node& absent = *new Node;
  return node_ ? *node_ : absent;
}

Status Value::status() const { return node().status; }
aclDataType Value::type() const { return node().type; }
aclFormat Value::format() const { return node().format; }
const Dims& Value::dims() const { return node().dims; }
int64_t Value::rank() const { return std::ssize(dims()); }
int64_t Value::count() const { return CountOf(dims()); }
bool Value::Has(Trait trait) const { return (node().traits & trait) != 0; }
const Cells& Value::constant() const { return node().constant; }

int64_t Value::dim(int64_t axis) const {
  if (axis < 0) axis += rank();
  return axis >= 0 && axis < rank() ? dims()[axis] : 1;
}

double Value::AsReal() const {
  Cell cell = constant().at(0);
  Convert(type(), ACL_DOUBLE, &cell, 1);
  return cell.real;
}

int64_t Value::AsWhole() const {
  Cell cell = constant().at(0);
  Convert(type(), ACL_INT64, &cell, 1);
  return cell.whole;
}

std::string ToString(const Value& value) { return std::string(NameOf(value.type())) + Show(value.dims()); }

Value Compute(aclDataType type, const Dims& dims, std::vector<Value> operands, int traits,
              std::function<Status(Operands, Cell* out)> kernel) {
  auto rule = [type, dims, kernel = std::move(kernel)](Operands views) -> Result<View> {
    View result = View::New(type, dims);
    if (CountOf(dims) == 0) return result;
    std::vector<View> merged;
    merged.reserve(views.size());
    for (const View& view : views) merged.push_back(view.Merged());
    UF_RETURN_IF_ERROR(kernel(merged, result.owner.get()));
    return result;
  };
  return {type, dims, std::move(operands), std::move(rule), traits};
}

Value Real(double value) { return Value::Constant(ACL_DOUBLE, {}, {Cell{.real = value}}); }
Value Whole(int64_t value) { return Value::Constant(ACL_INT64, {}, {Cell{.whole = value}}); }

Status Check(std::initializer_list<Value> values) {
  for (const Value& value : values) UF_RETURN_IF_ERROR(value.status());
  return Ok();
}

Status RequireType(const char* name, const Value& value, TypeSet types) {
  UF_RETURN_IF_ERROR(value.status());
  UF_EMU_REQUIRE(types.Has(value.type()), "{} is {}, but the types accepted are {}", name, value, types);
  return Ok();
}

Status RequireRank(const char* name, const Value& value, int64_t lowest, int64_t highest) {
  UF_RETURN_IF_ERROR(value.status());
  UF_EMU_REQUIRE(!value || (value.rank() >= lowest && value.rank() <= highest),
                 "{} is {}, but its rank must be {} to {}", name, value, lowest, highest);
  return Ok();
}

Status RequireLike(const char* name, const Value& value, aclDataType type, const Dims& dims) {
  UF_RETURN_IF_ERROR(value.status());
  UF_EMU_REQUIRE(!value || (value.type() == type && value.dims() == dims), "{} is {}, but must be {}{}", name, value,
                 NameOf(type), Show(dims));
  return Ok();
}

Result<int64_t> ResolveAxis(int64_t axis, const Value& value) {
  UF_RETURN_IF_ERROR(value.status());
  const int64_t rank = std::max<int64_t>(value.rank(), 1);
  UF_EMU_REQUIRE(axis >= -rank && axis < rank, "the axis is {}, but {} has axes {} to {}", axis, value, -rank,
                 rank - 1);
  return axis < 0 ? axis + rank : axis;
}

Result<View> Evaluator::Evaluate(const Value& value) {
  const Value::Node& node = value.node();
  if (!node.rule) return arguments_.at(node.tensor_index);
  if (const auto found = shared_.find(&node); found != shared_.end()) return found->second;
  std::vector<View> operands;
  for (const Value& operand : node.operands) {
    UF_ASSIGN_OR_RETURN(View view, Evaluate(operand));
    operands.push_back(std::move(view));
  }
  UF_ASSIGN_OR_RETURN(View result, node.rule(operands));
  if (value.node_.use_count() > 1) shared_.emplace(&node, result);
  return result;
}

}  // namespace upflow::emulator
