#pragma once

#include <cstdint>
#include <vector>

#include "graph/ops/attention/attention.h"

namespace upflow::ops {

// upflow.CachedAttention is a step of a decoder: it rotates new queries and keys, writes the keys and values into a
// cache, and attends to the cache's valid part as upflow.Attention does.
//
//   query                 [B, S, H, D]; without key and value it holds them too, as [B, S, H + 2 * key_heads, D]
//   key, value            [B, S, key_heads, D or E]; or of no tokens, if another layer has filled the cache
//   past_key, past_value  [B, key_heads, T, D or E]
//   starts                [B]: where each item's new tokens go
//   lengths               [B]: how many of each item's tokens are then valid
// The other inputs are optional:
//   capacity              one number, to which a shorter cache grows, with zeros
//   bias, mask, sinks     as upflow.Attention's, but their last axis need only reach the lengths, and is not broadcast
//   cos, sin              [positions, pairs]: the tables of upflow.Rotary
//   positions             [B, S]: the rows of those tables, by default the tokens' places in the cache
//
// It gives [B, S, H, E] and the two caches. Only the new tokens' rows change, so a cache may be updated in place.
struct CachedAttention {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kStarts,
    kLengths,
    kCapacity,
    kBias,
    kMask,
    kSinks,
    kCos,
    kSin,
    kPositions,
  };
  enum Output : uint8_t { kResult, kPresentKey, kPresentValue };

  Scoring scoring;
  int64_t key_heads = 1;
  bool interleaved = false;  // Of the rotation.

  static Result<CachedAttention> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;

  // What it does once the cache is written.
  Attention attention() const;

  struct Operands {
    Expr query, key, value, past_key, past_value, starts, lengths, capacity, bias, mask, sinks, cos, sin, positions;
  };
  // Adds such a node, and gives its outputs.
  std::vector<Expr> Write(Builder& b, const Operands& operands) const;
  // The same operands with the key and value unpacked, and the rotation done.
  Operands Rotated(Builder& b, Operands operands) const;
};

// Gives the query, key and value that a packed query holds.
std::vector<Expr> UnpackHeads(Builder& b, Expr packed, int64_t key_heads);

}  // namespace upflow::ops
