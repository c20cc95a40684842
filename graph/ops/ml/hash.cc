#include "graph/ops/ml/hash.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>

namespace upflow::ops {
namespace {

uint32_t Murmur(std::string_view bytes, uint32_t hash) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word = 0;
    const size_t size = std::min<size_t>(bytes.size() - at, 4);
    std::memcpy(&word, bytes.data() + at, size);
    hash ^= std::rotl(word * 0xcc9e2d51, 15) * 0x1b873593;
    if (size == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash ^ hash >> 16;
}

}  // namespace

Result<MurmurHash3> MurmurHash3::Parse(AttributeReader& read) {
  return MurmurHash3{static_cast<uint32_t>(read.Int("seed", 0)), read.Flag("positive", true)};
}

Result<Types> MurmurHash3::Infer(const InferContext& context) const {
  using enum DType;
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kIndices | DTypes(kUint32, kUint64, kFloat32, kFloat64, kString)));
  return Single(is_unsigned ? kUint32 : kInt32, context.input(0).shape);
}

uint32_t MurmurHash3::HashOf(DType dtype, const void* keys, int64_t index) const {
  if (dtype == DType::kString) return Murmur(static_cast<const StringRef*>(keys)[index].view(), seed);
  return Murmur({static_cast<const char*>(keys) + index * SizeOf(dtype), SizeOf(dtype)}, seed);
}

namespace {

constexpr OpDef kOps[] = {Define<MurmurHash3>({.name = "MurmurHash3", .domain = "com.microsoft"})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
