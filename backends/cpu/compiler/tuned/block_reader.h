#pragma once

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/block_quantized.h"

namespace upflow::cpu {

// Reads one panel of the weights in BlockProductArguments. Each method gives the vectors across it.
class BlockReader {
 public:
  // What is prefetched while the panel is read.
  enum class Ahead : uint8_t { kWhatFollows, kSameRowOfNextPanel };

  BlockReader(Builder& b, const BlockFormat& format, const Value& panel, Ahead ahead = Ahead::kWhatFollows);

  std::vector<Value> Words(const Value& row) const;
  std::vector<Value> Scales(const Value& block) const { return PerBlock(scales_, block); }
  std::vector<Value> NegatedZeroPoints(const Value& block) const;

  // field * factor + addend, as floats.
  Value Affine(const Value& words, int field, const Value& factor, const Value& addend) const;

 private:
  std::vector<Value> PerBlock(const Pointer& panel, const Value& block) const;
  std::vector<Value> Vectors(const Pointer& row) const;
  void Prefetch(const Pointer& row, int bytes_ahead, const Value& column_bytes) const;

  Builder& b_;
  BlockFormat format_;
  Ahead ahead_;
  int lanes_;
  int width_;
  Value blocks_;
  Pointer words_;
  Pointer scales_;
  Pointer zero_points_;
};

}  // namespace upflow::cpu
