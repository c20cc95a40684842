#pragma once

// What a recurrent cell does after its matrix products, for one item's units from `begin` to `end`.

#include <cstdint>
#include <string_view>

namespace upflow::cpu {

class Builder;

struct GatesCode {
  static constexpr std::string_view kFamily = "recurrent-gates";
  enum class Kind : uint8_t {
    kTanh,  // These two are plain RNNs.
    kRelu,
    kLstm,
    kGruLinearBeforeReset,
    kGruReset,  // Only multiplies `hidden` by the reset gate, into `memory`.
    kGru,       // The rest, once the product of that is in `from_hidden`.
  };
  Kind kind;
  void Fields(auto& visit) { visit(kind); }
};

struct GatesArguments {
  const float* from_input;  // These two are [gates][units], in ONNX's order and with their biases.
  const float* from_hidden;
  int64_t units;
  float* hidden;
  float* memory;
};

void Generate(Builder& b, const GatesCode& code);

}  // namespace upflow::cpu
