#pragma once

// The steps of a recurrent cell, for one item.

#include <cstdint>
#include <string_view>

namespace upflow::cpu {

class Builder;

// A state times the recurrence, which is packed as for MatrixCode, for the columns from `begin`, which starts a panel,
// to `end`. Every step reads the same weights, and to prefetch what is already cached would halve the speed.
struct StateProductCode {
  static constexpr std::string_view kFamily = "state-product";
  static constexpr int kPanels = 4;  // At once, for enough independent sums.
  int vectors;
  void Fields(auto& visit) { visit(vectors); }
};

struct StateProductArguments {
  const float* state;
  int64_t depth;
  const float* panels;
  const float* bias;  // Optional.
  float* result;
};

// What follows the products, for the units from `begin` to `end`.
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

void Generate(Builder& b, const StateProductCode& code);
void Generate(Builder& b, const GatesCode& code);

}  // namespace upflow::cpu
