#pragma once

// Element types, and the wide cell in which the emulator computes with all of them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "backends/ascend/cann/types.h"

namespace upflow::emulator {

// Floats use `real`. Integers and bools use `whole`, which holds the bits of a u64.
union Cell {
  double real;
  int64_t whole;
};

inline constexpr std::string_view kTypeNames[] = {"f32", "f16", "i8",  "i32", "u8",  "",    "i16",
                                                  "u16", "u32", "i64", "u64", "f64", "bool"};

constexpr std::string_view NameOf(aclDataType type) {
  if (type == ACL_BF16) return "bf16";
  return type >= 0 && type <= ACL_BOOL ? kTypeNames[type] : "";
}

class TypeSet {
 public:
  // From names with blanks between them, as in "f16 f32".
  consteval TypeSet(const char* text) {
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view name = rest.substr(0, rest.find(' '));
      int type = 0;
      while (NameOf(static_cast<aclDataType>(type)) != name) ++type;  // A misspelt name fails to compile.
      bits_ |= uint32_t{1} << type;
      rest.remove_prefix(name.size() < rest.size() ? name.size() + 1 : name.size());
    }
  }

  constexpr bool Has(aclDataType type) const { return type >= 0 && type <= ACL_BF16 && (bits_ >> type & 1) != 0; }
  constexpr TypeSet operator+(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr TypeSet operator-(TypeSet other) const {
    other.bits_ = bits_ & ~other.bits_;
    return other;
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr TypeSet kCubeFloats = "f16 bf16 f32";
inline constexpr TypeSet kFloats = kCubeFloats + "f64";
inline constexpr TypeSet kWideUnsigned = "u16 u32 u64";
inline constexpr TypeSet kIntegers = "i8 i16 i32 i64 u8";  // Those that most operators take.
inline constexpr TypeSet kNumbers = kFloats + kIntegers;
inline constexpr TypeSet kStandard = kNumbers + "bool";
inline constexpr TypeSet kAllTypes = kStandard + kWideUnsigned;
inline constexpr TypeSet kIndices = "i32 i64";

std::string ToString(TypeSet types);

// In the order in which a result may move up.
enum class TypeClass { kBool, kInteger, kFloat };

inline bool IsFloat(aclDataType type) { return kFloats.Has(type); }
TypeClass ClassOf(aclDataType type);
size_t SizeOf(aclDataType type);

// As in PyTorch; ACL_DT_UNDEFINED if the two do not promote.
aclDataType Promote(aclDataType a, aclDataType b);
aclDataType PromoteWithScalar(aclDataType tensor, aclDataType scalar);

// `stride` counts elements. Store() expects values that Convert() has fitted to the type.
void Load(aclDataType type, const std::byte* from, int64_t stride, int64_t count, Cell* to);
void Store(aclDataType type, const Cell* from, int64_t count, std::byte* to, int64_t stride);

// Rounds or wraps each cell to a value of `to`. The two types may be the same.
void Convert(aclDataType from, aclDataType to, Cell* cells, int64_t count);
void Saturate(aclDataType type, Cell* cells, int64_t count);
double RoundToHf32(double value);

// With NaN above every number, as sorting and ArgMax treat it.
bool IsLess(aclDataType type, Cell a, Cell b);

}  // namespace upflow::emulator
