#include "backends/ascend/emulator/math/formats.h"

#include <algorithm>
#include <numeric>

#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

constexpr int64_t kCube = 16;

int64_t Blocks(int64_t extent, int64_t block) { return (extent + block - 1) / block; }

// Also 16 for float32, which is the graph engine's default on every chip that it compiles for.
int64_t C0Of(const Value& x) { return SizeOf(x.type()) == 1 ? 32 : kCube; }

Status RequireStorage(const Value& stored, const char* format, const Dims& dims, const Dims& expected) {
  UF_EMU_REQUIRE(stored.dims() == expected, "the storage is {}, but {} of {} is {}", Show(stored.dims()), format,
                 Show(dims), Show(expected));
  return Ok();
}

Value FromNc1hwc0(const Value& stored, const Dims& dims) {
  const int64_t c0 = C0Of(stored);
  const int64_t c1 = Blocks(dims[1], c0);
  UF_RETURN_IF_ERROR(RequireStorage(stored, "NC1HWC0", dims, {dims[0], c1, dims[2], dims[3], c0}));
  return Slice(Reshape(Permute(stored, {0, 1, 4, 2, 3}), {dims[0], c1 * c0, dims[2], dims[3]}), 1, 0, dims[1]);
}

// Groups that are too small for the cube share a matrix, on its diagonal.
Value FromFractalZ(const Value& stored, const Dims& dims, int64_t groups) {
  UF_EMU_REQUIRE(groups > 0 && CountOf(dims) > 0 && dims[0] % groups == 0, "{} are no filters in {} groups", Show(dims),
                 groups);
  const int64_t c0 = C0Of(stored);
  const int64_t in = dims[1];
  const int64_t out = dims[0] / groups;
  const int64_t area = dims[2] * dims[3];
  const int64_t sharing = std::min(std::lcm(std::lcm(in, c0) / in, std::lcm(out, kCube) / out), groups);
  const int64_t matrices = Blocks(groups, sharing);
  const int64_t c1 = Blocks(sharing * in, c0);
  const int64_t n1 = Blocks(sharing * out, kCube);
  UF_RETURN_IF_ERROR(RequireStorage(stored, "FRACTAL_Z", dims, {matrices * c1 * area, n1, kCube, c0}));
  Value x = Permute(Reshape(stored, {matrices, c1, area, n1 * kCube, c0}), {0, 3, 1, 4, 2});
  x = Slice(Slice(Reshape(x, {matrices, n1 * kCube, c1 * c0, area}), 1, 0, sharing * out), 2, 0, sharing * in);
  x = Permute(Reshape(x, {matrices, sharing, out, sharing, in * area}), {0, 1, 3, 2, 4});
  x = Slice(Reshape(x, {matrices, sharing * sharing, out, in * area}), 1, 0, sharing * sharing, sharing + 1);
  return Slice(Reshape(x, {matrices * sharing * out, in, dims[2], dims[3]}), 0, 0, dims[0]);
}

}  // namespace

Value FromFormat(const Value& stored, aclFormat format, const Dims& dims, int64_t groups) {
  if (format == ACL_FORMAT_FRACTAL_NZ) {
    UF_EMU_REQUIRE(dims.size() == 2 && SizeOf(stored.type()) == 2, "the emulator has FRACTAL_NZ for 16-bit matrices");
    UF_RETURN_IF_ERROR(
        RequireStorage(stored, "FRACTAL_NZ", dims, {Blocks(dims[1], kCube), Blocks(dims[0], kCube), kCube, kCube}));
    return FromFractal(stored, dims);
  }
  UF_EMU_REQUIRE(dims.size() == 4, "format {} needs rank 4, not {}", static_cast<int>(format), Show(dims));
  return format == ACL_FORMAT_NC1HWC0 ? FromNc1hwc0(stored, dims) : FromFractalZ(stored, dims, groups);
}

Value ToFormat(const Value& x, aclFormat format) {
  if (format == ACL_FORMAT_FRACTAL_NZ) return ToFractal(x);
  UF_EMU_REQUIRE(format == ACL_FORMAT_NC1HWC0, "the emulator writes no FRACTAL_Z");
  const int64_t c0 = C0Of(x);
  const int64_t c1 = Blocks(x.dim(1), c0);
  const Value padded = Pad(x, 1, 0, c1 * c0 - x.dim(1), PadMode::kConstant, Whole(0));
  return Permute(Reshape(padded, {x.dim(0), c1, c0, x.dim(2), x.dim(3)}), {0, 1, 3, 4, 2});
}

}  // namespace upflow::emulator
