#pragma once

// An operator is a struct of its attributes, which backends receive from As<Op>(), with these members:
//
//   static Result<Op> Parse(AttributeReader& read);  // Reads every attribute before it refuses any.
//   Result<Types> Infer(const InferContext& context) const;
//   double Flops(const Work& work) const;  // Optional: otherwise one for each element of output 0.
//   void Decompose(Builder& b) const;      // Optional: what a device is offered if it declines the operator.
//
// Its file ends in a table, and the build finds the file by itself:
//
//   constexpr OpDef kOps[] = {Define<Trilu>({.name = "Trilu", .max_inputs = 2})};
//   const Registration kRegistration(kOps);
//
// An operator without attributes needs no struct: its row names its functions.

#include <span>

#include "graph/ops/attribute_reader.h"
#include "graph/ops/builder.h"
#include "graph/ops/op.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

// Completes a row with the functions of `Op`.
template <class Op>
constexpr OpDef Define(OpDef row) {
  row.read_attributes = [](AttributeReader& reader) { static_cast<void>(Op::Parse(reader)); };
  row.infer = [](const InferContext& context) -> Result<Types> {
    UF_ASSIGN_OR_RETURN(const Op op, Parse<Op>(context.node));
    return op.Infer(context);
  };
  // The other functions see only nodes that have passed the rule.
  if constexpr (requires { &Op::Flops; }) {
    row.flops = [](const Work& work) { return As<Op>(work.node).Flops(work); };
  }
  if constexpr (requires { &Op::Decompose; }) {
    row.decompose = [](Builder& builder) { As<Op>(builder.node()).Decompose(builder); };
  }
  return row;
}

// The `read_attributes` of an operator whose attributes are large tables. Its kernel reads them once, and its shape
// rule, which runs for each new shape, reads only their sizes.
template <const auto& kNames>
void HasTables(AttributeReader& reader) {
  for (const std::string_view name : kNames) reader.Find(name);
}

// Makes a table known to FindOp() when the library is loaded.
class Registration {
 public:
  explicit Registration(std::span<const OpDef> ops) noexcept;

  static const Registration* latest();
  const Registration* earlier() const { return earlier_; }
  std::span<const OpDef> ops() const { return ops_; }

 private:
  std::span<const OpDef> ops_;
  const Registration* earlier_;
};

}  // namespace upflow::ops
