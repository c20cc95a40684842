#include "backends/cpu/compiler/stock.h"

#include <fcntl.h>

#include <algorithm>

#include "backends/cpu/compiler/build_id.h"
#include "graph/base/archive.h"
#include "graph/base/file.h"

namespace upflow::cpu {
namespace {

// Empty if the file is too short.
std::string BytesAt(const File& file, uint64_t offset, uint32_t size) {
  if (offset + size > file.stamp().size) return "";
  std::string bytes(size, '\0');
  return file.ReadAt(offset, bytes.data(), size) ? bytes : "";
}

}  // namespace

std::optional<std::string> FindInStock(const std::string& compiler_path, std::string_view request) {
  const File file(open((compiler_path + ".stock").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  uint32_t index_size = 0;
  if (!file.is_open() || !file.ReadAt(0, &index_size, sizeof index_size)) return std::nullopt;
  const std::optional<StockIndex> index = Deserialize<StockIndex>(BytesAt(file, sizeof index_size, index_size));
  if (!index) return std::nullopt;
  const auto entry = std::ranges::find(index->entries, DigestOf(request), &StockIndex::Entry::request);
  if (entry == index->entries.end() || index->compiler_id != BuildIdOf(compiler_path)) return std::nullopt;
  std::string code = BytesAt(file, sizeof index_size + index_size + entry->offset, entry->size);
  return DigestOf(code) == entry->code ? std::optional(std::move(code)) : std::nullopt;
}

}  // namespace upflow::cpu
