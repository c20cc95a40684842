#pragma once

// Instructions that multiply narrow numbers and add the products into 32-bit sums: in vectors, and in AMX's tiles.

#include <span>

#include "backends/cpu/compiler/value.h"

namespace upflow::cpu {

// In these three, `sum` is a vector of 32-bit lanes that fills a register. `a` and `b` are as many bits of any type.

// Adds to each int32 lane the four products of that lane's bytes in `a` and `b`. Those of `b` are signed; for `a`, see
// Target::byte_dot_is_signed(). Only on a target that `has_byte_dot`.
Value AddByteDots(const Value& sum, const Value& a, const Value& b);
// Adds to each int32 lane the two products of that lane's int16 numbers. On any target.
Value AddPairDots(const Value& sum, const Value& a, const Value& b);
// Adds to each float32 lane the two products of that lane's bfloat16 numbers, with subnormals as zero. Only on a target
// that `has_bf16_dot`.
Value AddBf16Dots(const Value& sum, const Value& a, const Value& b);

// MulAdd(a, b, sum) on whole x86 vectors, into the register of `sum`. If this is a factor's last use, LLVM would rather
// overwrite that, and then spills sums to restore their places in a loop that has no register to spare.
Value AddProductInPlace(const Value& sum, const Value& a, const Value& b);

// For each two bytes, unsigned in `a` and signed in `b`, the sum of their products as an int16, where it must fit. Both
// fill a register. It is one instruction with AVX2 and AVX-512.
Value MultiplyBytePairs(const Value& a, const Value& b);

// The lanes of `low` and then those of `high`, two whole float32 vectors, in one of bfloat16. It rounds to nearest even
// as Cast() does, but in one instruction and with subnormals as zero. Only on a target that `has_bf16_dot`.
Value RoundToBf16(const Value& low, const Value& high);

// A target that `has_tiles` has eight tile registers, each of up to 16 rows of 64 bytes.
inline constexpr int kTileRegisters = 8;
inline constexpr int kTileRegisterRows = 16;
inline constexpr int kTileRegisterRowBytes = 64;

struct TileShape {
  Value rows = kTileRegisterRows;  // Numbers, or int64 scalars.
  Value row_bytes = kTileRegisterRowBytes;
};

// Gives the first registers these shapes and the others their full size, and zeroes all. It takes about 100 cycles.
// Other code on the thread may have other shapes, so each entry point configures before its first use of a tile, and
// after its last restores the former configuration, which this gives: libraries such as llama.cpp set theirs only once.
// Restoring none releases the registers, which spares the system from saving 8 KB at each switch of threads.
[[nodiscard]] Pointer ConfigureTiles(Builder& b, std::span<const TileShape> shapes = {});
void RestoreTiles(Builder& b, const Pointer& former);

// One of the registers, by its number. The generator allocates them.
class TileRegister {
 public:
  TileRegister(Builder& builder, int number) : builder_(&builder), number_(number) {}

  void Zero() const;
  // `stride` counts the pointer's elements from row to row. A row that crosses a cache line takes twice as long.
  void Load(const Pointer& first_row, const Value& stride) const;
  // The same for data that is read once, and should not displace what is in L1.
  void Stream(const Pointer& first_row, const Value& stride) const;
  void Store(const Pointer& first_row, const Value& stride) const;

  // Adds the product of `a` and `b`, whose elements are each kU8 or kI8 for int32 sums, or both kBF16 for float32 sums.
  // Row r of `a` holds the terms of row r. Row g of `b` holds, for each column, its g-th four bytes of terms.
  void AddProduct(const TileRegister& a, Scalar a_element, const TileRegister& b, Scalar b_element) const;

 private:
  void Transfer(const char* intrinsic, const Pointer& first_row, const Value& stride) const;
  LLVMOpaqueValue* Operand() const;

  Builder* builder_;
  int number_;
};

}  // namespace upflow::cpu
