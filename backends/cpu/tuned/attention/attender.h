#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/tuned/attention/panels.h"
#include "backends/cpu/tuned/attention/rows.h"

namespace upflow::cpu {

// Computes upflow.Attention by rows or by panels, on as many threads as the valid keys are worth. Its time does not
// depend on how many keys lie beyond them.
class Attender {
 public:
  // `queries` is how many there will be for each head. `broadcasts_over_keys` says that the bias or the mask may.
  Attender(Codegen& codegen, const AttentionTraits& traits, const Dim& queries, bool broadcasts_over_keys);

  // Needs only the operands' shapes.
  int64_t WorkspaceFloats(const AttentionOperands& in) const;
  Status Run(const AttentionOperands& in, float* workspace) const;

 private:
  int64_t Threads(const AttentionOperands& in, int64_t keys) const;
  int64_t ScratchFloats(const AttentionOperands& in) const;
  void RunRows(const AttentionOperands& in, int64_t keys, float* workspace) const;
  void RunPanels(const AttentionOperands& in, int64_t threads, float* workspace) const;

  kit::Host host_;
  ops::Scoring scoring_;
  std::optional<RowAttention> rows_;
  std::optional<PanelAttention> panels_;
};

}  // namespace upflow::cpu
