#pragma once

// What kernels are made for: a chip, and the user's choices.

#include <upflow/backend.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/base/status.h"

namespace upflow::ascend {

// The A3 counts as an A2.
enum class Series : uint8_t { kA2, k950, k310P, k310B, k910A };

// The defaults are those of the A2.
struct Chip {
  std::string name;
  Series series = Series::kA2;
  bool has_bfloat16 = true;
  bool has_float32_cube = true;  // Else matrix products and convolutions go through float16.
  bool has_infinity = true;      // Else floats saturate, and NaN becomes 0.
  bool has_capture = true;
  bool has_compiler = true;

  // From what aclrtGetSocName() says.
  static Result<Chip> Named(std::string_view name);
};

enum class Path : uint8_t { kPrebuilt, kCompiled };

constexpr Path OtherThan(Path path) { return path == Path::kPrebuilt ? Path::kCompiled : Path::kPrebuilt; }

// The least that matrix products and convolutions must keep of float32 operands.
enum class Precision : uint8_t { kExact, kHf32, kFp16 };

std::string_view ToString(Path path);
std::string_view ToString(Precision precision);

struct Options {
  Path path = Path::kPrebuilt;  // The first choice; the other one serves what it refuses.
  Precision precision = Precision::kExact;
  bool capture = true;
  bool parallel_compile = true;

  static Result<Options> Parse(const ufb_device_request& request);
};

struct Target {
  Chip chip;
  Options options;

  // Compiled operators stay out of captures, so on their path there is nothing to record.
  bool Captures() const { return chip.has_capture && options.capture && options.path == Path::kPrebuilt; }
  // Refuses options that the chip cannot honour.
  Status Validate() const;
};

}  // namespace upflow::ascend
