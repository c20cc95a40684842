#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace upflow {

using SymbolId = int32_t;

// An integer that may be unknown until run time: an extent, or an element of shape arithmetic. It is a polynomial over
// symbols, which are never negative, and over the few functions below. Equal Dims are equal at run time; unequal ones
// may be too. Arithmetic wraps like int64_t's in ONNX. A static Dim allocates nothing.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}
  static Dim Symbol(SymbolId id);

  bool is_static() const { return terms_ == nullptr; }
  int64_t value() const { return constant_; }  // Of a static Dim.
  std::optional<SymbolId> AsSymbol() const;
  std::vector<SymbolId> Symbols() const;
  // A bound that holds whatever the symbols are, if one is evident.
  std::optional<int64_t> LowerBound() const;

  Dim Substitute(const std::function<Dim(SymbolId)>& replacement) const;

  // A canonical form, for attributes and keys. Decode() consumes the front of `words`.
  void Encode(std::vector<int64_t>& words) const;
  static std::optional<Dim> Decode(std::span<const int64_t>& words);

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

 private:
  friend class DimAlgebra;
  struct Terms;

  int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

// Division by a static zero gives zero; a rule that can meet one reports it first.
Dim FloorDiv(const Dim& a, const Dim& b);
Dim CeilDiv(const Dim& a, const Dim& b);
Dim Min(const Dim& a, const Dim& b);
Dim Max(const Dim& a, const Dim& b);
// The extent that broadcasting gives, supposing that it succeeds: `b` if `a` is 1, else `a`.
Dim Broadcast(const Dim& a, const Dim& b);

std::string ToString(const Dim& dim);  // "4", "s0", "2*s0*s1 + 1"

}  // namespace upflow
