#include "graph/ops/ml/hash.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>

#include "backends/reference/families.h"

namespace upflow::reference {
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

Status MurmurHash3(const ops::MurmurHash3& op, Call& call) {
  const Tensor& keys = call.input(0);
  const size_t size = SizeOf(keys.dtype());
  for (int64_t index = 0, count = keys.count(); index < count; ++index) {
    const std::string_view bytes = keys.dtype() == DType::kString
                                       ? keys.data<StringRef>()[index].view()
                                       : std::string_view(keys.data<char>() + index * size, size);
    call.output(0).mutable_data<uint32_t>()[index] = Murmur(bytes, op.seed);
  }
  return Ok();
}

constexpr KernelDef kKernels[] = {{"MurmurHash3", Parsed<MurmurHash3>, "com.microsoft"}};

}  // namespace

std::span<const KernelDef> HashKernels() { return kKernels; }

}  // namespace upflow::reference
