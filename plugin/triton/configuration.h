// The tensors of a model's configuration against the model's own ports.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "plugin/triton/server.h"

namespace upflow::triton {

// A tensor that requests bring: an input, a sequence control or a state.
struct Input {
  // How those of a batch's requests become one.
  enum class Joining {
    kRows,    // Along the first axis.
    kRagged,  // Flat, one after another.
    kScalar   // The model takes one value, so they must agree.
  };

  std::string name;
  size_t port;
  const ElementType* type;
  Joining joining;
  bool is_sequence = false;
};

// A tensor that tells the model about the shapes of a ragged input.
struct BatchInput {
  enum class Kind { kCounts, kEnds, kZeroAndEnds, kLargestCountAsShape, kShapes, kFlatShapes };

  Kind kind;
  size_t port;
  int32_t dtype;
  size_t source;  // In Signature::inputs.
};

struct Output {
  std::string name;
  size_t port;
  const ElementType* type;
  uf::Dims dims;  // As configured for the model's side, with the batch axis. -1 is any extent.
  bool is_reshaped = false;
  bool is_sequence = false;
  bool is_state = false;
  std::optional<size_t> shaped_like;  // For a batch_output, the input that gives each request's extents.
};

struct Signature {
  bool is_batched = false;
  std::vector<Input> inputs;
  std::vector<BatchInput> batch_inputs;
  std::vector<Output> outputs;
};

// Fills in absent inputs and outputs, and with them the batching, by the rules of Triton's ONNX Runtime backend.
void CompleteConfiguration(const uf::Model& model, int32_t default_max_batch_size, nlohmann::json& config);
// Refuses a configuration that does not fit the model.
Signature MatchConfiguration(const uf::Model& model, const nlohmann::json& config);

}  // namespace upflow::triton
