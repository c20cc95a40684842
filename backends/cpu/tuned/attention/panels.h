#pragma once

#include <cstdint>

#include "backends/cpu/tuned/attention/operands.h"
#include "backends/cpu/tuned/attention/rows.h"

namespace upflow::cpu {

// Attention for many queries, one panel of them at a time. The scores are computed transposed, as keys times queries.
// So the keys are read where they lie, the softmax runs down columns without crossing lanes, and the probabilities
// never leave the core's cache. A panel meets only the keys in its window.
class PanelAttention {
 public:
  PanelAttention(Codegen& codegen, const AttentionTraits& traits);

  // Some queries of one head.
  struct Block {
    int64_t item;
    int64_t head;
    Interval queries;
  };

  int64_t width() const { return wide_.product.width(); }
  int64_t ScratchFloats(const AttentionOperands& in) const { return ScratchFor(in).end; }
  // `rows` is needed if keys are hidden. It does again the panels into which a hidden value may have brought a NaN.
  void Run(const AttentionOperands& in, const Block& block, const RowAttention* rows, float* scratch) const;

 private:
  // For one width of panel.
  struct Code {
    Code(Codegen& codegen, int vectors, ZeroWeights zeroes);
    Product product;
    EntryPoint softmax;
  };
  // Offsets in a thread's scratch, which starts with a panel of queries.
  struct Scratch {
    int64_t scores;
    int64_t values;  // Packed.
    int64_t keys;    // These two hold 16-bit operands as float32.
    int64_t sums;
    int64_t rows;
    int64_t end;
  };
  struct Panel {
    Block block;
    Interval keys;
    const Code& code;
    float* scores;  // Its first row is that of keys.begin.
  };

  Scratch ScratchFor(const AttentionOperands& in) const;
  void MakeWeights(const AttentionOperands& in, const Panel& panel, MatrixArguments scoring) const;
  void HideOutsideWindows(const AttentionOperands& in, const Panel& panel) const;

  AttentionTraits traits_;
  FloatConversion conversion_;
  Code wide_;
  Code narrow_;  // For the last few queries.
  Product values_;
  EntryPoint transpose_;
  // Each is null unless it is needed. Without the second, the product adds the bias.
  EntryPoint soft_cap_ = nullptr;
  EntryPoint add_bias_ = nullptr;
  EntryPoint select_ = nullptr;
};

}  // namespace upflow::cpu
