#include "graph/onnx/body_types.h"

#include <algorithm>

#include "graph/ops/control/sequence.h"

namespace upflow::onnx {
namespace {

enum class Detail : uint8_t { kExtents, kRanks, kElementTypes };

struct Signature {
  std::vector<Type> types;
  SymbolId symbol_count = 0;

  Dim NewSymbol() { return Dim::Symbol(symbol_count++); }
};

// Equal outer extents become one symbol of the body.
Signature Localize(std::span<const Type> outer_types, Detail detail) {
  Signature signature{.types = {outer_types.begin(), outer_types.end()}};
  std::vector<Dim> outer_dims;  // By symbol.
  for (Type& type : signature.types) {
    type.contents.reset();
    if (detail == Detail::kElementTypes) type.shape.reset();
    if (!type.shape) continue;
    for (Dim& dim : *type.shape) {
      if (detail == Detail::kRanks) {
        dim = signature.NewSymbol();
      } else if (!dim.is_static()) {
        const auto symbol = static_cast<SymbolId>(std::ranges::find(outer_dims, dim) - outer_dims.begin());
        if (symbol == signature.symbol_count) outer_dims.push_back(dim);
        dim = symbol == signature.symbol_count ? signature.NewSymbol() : Dim::Symbol(symbol);
      }
    }
  }
  return signature;
}

// Forgets what the next turn contradicts, and says whether there was anything. `free_axes` marks the axes that have a
// symbol to themselves already, and so suit any extent.
bool Widen(Type& input, const Type& next, std::vector<bool>& free_axes, Signature& signature) {
  if (!input.shape) return false;
  if (!next.shape || next.rank() != input.rank()) {
    input.shape.reset();
    return true;
  }
  if (ops::IsSequence(input.kind)) return false;
  free_axes.resize(input.rank());
  bool widened = false;
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    if (free_axes[axis] || input[axis] == next[axis]) continue;
    (*input.shape)[axis] = signature.NewSymbol();
    free_axes[axis] = widened = true;
  }
  return widened;
}

Result<Graph> BuildUntilStable(Signature signature, std::span<const ops::Feedback> feedback, const BodyBuilder& build) {
  std::vector<std::vector<bool>> free_axes(signature.types.size());
  while (true) {
    Graph body;
    body.symbol_names.resize(signature.symbol_count);
    UF_RETURN_IF_ERROR(build(body, signature.types));
    bool stable = true;
    for (const auto [input, output] : feedback) {
      if (output >= body.outputs.size()) break;  // The node's rule reports this.
      const Type& next = body.type(body.outputs[output].value);
      if (Widen(signature.types[input], next, free_axes[input], signature)) stable = false;
    }
    if (stable) return body;
  }
}

}  // namespace

Result<Graph> BuildBody(const ops::BodySignature& first_turn, const BodyBuilder& build) {
  // A branch may not fit the shapes for which it is never taken. Such an error belongs to a run that does take it.
  Status first_error;
  for (const Detail detail : {Detail::kExtents, Detail::kRanks, Detail::kElementTypes}) {
    Result<Graph> body = BuildUntilStable(Localize(first_turn.input_types, detail), first_turn.feedback, build);
    if (body.ok()) return body;
    if (first_error.ok()) first_error = body.status();
    if (body.status().code() == ErrorCode::kUnsupported) break;
  }
  return first_error;
}

}  // namespace upflow::onnx
