#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

struct StringNormalizer {
  enum class CaseChange : uint8_t { kNone, kLower, kUpper };
  // All that a locale changes in the case of single characters.
  enum class Alphabet : uint8_t { kUnicode, kTurkic, kAscii };
  CaseChange change;
  Alphabet alphabet;
  bool is_case_sensitive;
  std::vector<std::string> stop_words;

  static Result<StringNormalizer> Read(const Node& node);
};

struct StringSplit {
  std::string delimiter;  // Empty for runs of white space.
  int64_t most_splits;    // Negative for no limit.

  static Result<StringSplit> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct RegexFullMatch {
  std::string pattern;

  static Result<RegexFullMatch> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// com.microsoft's. With neither kind of pattern, each character is a token.
struct Tokenizer {
  std::vector<std::string> separators;  // Each splits the pieces that those before it left.
  std::string token_pattern;
  int64_t fewest_characters;  // Shorter tokens are dropped.
  bool marks_ends;
  std::string padding;

  static Result<Tokenizer> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct TfIdf {
  enum class Mode : uint8_t { kCount, kWeightIfPresent, kWeightedCount };
  struct Gram {
    int64_t first;  // In `pool`.
    int64_t length;
    int64_t column;
    float weight;
  };
  Mode mode;
  int64_t shortest;
  int64_t longest;
  int64_t most_skipped;
  Tensor pool;
  std::vector<Gram> grams;

  static Result<TfIdf> Read(const Node& node);
};

}  // namespace upflow::ops
