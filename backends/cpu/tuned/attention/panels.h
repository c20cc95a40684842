#pragma once

#include <cstdint>
#include <vector>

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

  int64_t width() const { return codes_.back().product.width(); }
  int64_t ScratchFloats(const AttentionOperands& in) const { return ScratchFor(in).end; }
  // A thread's scratch keeps what its next block may need again. Call this for each, before the blocks of a launch.
  static void ClearScratch(float* scratch);
  // `rows` is needed if keys are hidden. It does again the panels into which a hidden value may have brought a NaN.
  void Run(const AttentionOperands& in, const Block& block, const RowAttention* rows, float* scratch) const;

 private:
  // For one width of panel.
  struct Code {
    Code(Codegen& codegen, int vectors, ZeroWeights zeroes);
    Product product;
    EntryPoint softmax;
  };
  // Offsets in a thread's scratch, which starts with its Contents.
  struct Scratch {
    int64_t queries;
    int64_t scores;
    int64_t biases;  // Transposed, for all the panels of an item, if its heads share them.
    int64_t values;  // Packed.
    int64_t keys;    // These two hold 16-bit operands as float32.
    int64_t sums;
    int64_t rows;
    int64_t end;
  };
  struct Contents {
    int64_t item = -1;
    int64_t key_head = -1;
    int64_t value_head = -1;
    uint64_t biases = 0;  // A bit for each panel.
  };
  struct Panel {
    Block block;
    Interval keys;
    const Code& code;
    float* scores;                  // Its first row is that of keys.begin.
    const float* biases = nullptr;  // Likewise, if they are kept.
  };

  Scratch ScratchFor(const AttentionOperands& in) const;
  const Product& ProductWithValues(const AttentionOperands& in) const;
  bool KeepsBiases(const AttentionOperands& in) const;
  void BringKeysAndValues(const AttentionOperands& in, const Block& block, Interval keys, float* scratch) const;
  void Bring(EntryPoint code, const HeadView& source, const Panel& panel, float* to, float fill = 0) const;
  void MakeWeights(const AttentionOperands& in, const Panel& panel, MatrixArguments scoring) const;
  void HideOutsideWindows(const AttentionOperands& in, const Panel& panel) const;

  AttentionTraits traits_;
  FloatConversion conversion_;
  std::vector<Code> codes_;  // For each number of vectors, up to a whole panel's.
  Product narrow_values_;
  Product wide_values_;
  EntryPoint transpose_;
  // Each is null unless it is needed. Without the second, the product adds the bias.
  EntryPoint soft_cap_ = nullptr;
  EntryPoint add_bias_ = nullptr;
  EntryPoint select_ = nullptr;
};

}  // namespace upflow::cpu
