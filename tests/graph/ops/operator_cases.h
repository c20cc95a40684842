#pragma once

#include <cstdint>
#include <string>
#include <upflow/upflow.hpp>
#include <vector>

namespace upflow::testing {

// One of the models that a line of operator_cases.txt stands for. Models are in ONNX's text syntax.
struct OperatorCase {
  std::string model;
  std::string answer;  // A model whose outputs are the stated ones.
  std::string error;   // Part of the reference's message, if the run must fail.
  std::string peer;    // The implementation that test_operator_cases.py compares the reference with.

  bool is_stated() const { return !answer.empty() || !error.empty() || !peer.empty(); }
  // Infinity or NaN, about which a chip that saturates has nothing to say.
  bool HasSpecialFloats() const;
  // Whether the option `precision` can change its result.
  bool HasFloat32Product() const;

  // "" if the device gives the answer. `flags` are those of its model, but a stated case may always fall back. A
  // `tolerance` of 0 is that of each output's type. Throws if a device declines, or fails when it should not.
  std::string FaultOn(const uf::Device& device, const uf::Device& reference, uint32_t flags = UF_MODEL_NO_FALLBACK,
                      double tolerance = 0) const;
  // The bytes of the model, with its samples as constants.
  std::string WithoutInputs(const uf::Device& reference) const;
};

std::vector<OperatorCase> ReadOperatorCases(const std::string& path);

}  // namespace upflow::testing
