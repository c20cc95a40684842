#include "scheduler/memory/strings.h"

#include <algorithm>

namespace upflow {

Result<Buffer> CopyStrings(const Tensor& strings, const Memory& memory) {
  const std::span sources(strings.data<StringRef>(), strings.count());
  size_t size = sources.size_bytes();
  for (const StringRef& text : sources) {
    size += text.size;
    if (size >= size_t{1} << 56) return OutOfMemory("its strings are larger than any memory");
  }
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<Storage> block, Storage::Allocate(memory, size));
  auto* element = static_cast<StringRef*>(block->data());
  char* characters = reinterpret_cast<char*>(element + sources.size());
  for (const StringRef& text : sources) {
    *element++ = {characters, text.size};
    characters = std::copy_n(text.data, text.size, characters);
  }
  return Buffer::Of({DType::kString, strings.dims(), block->data(), block});
}

}  // namespace upflow
