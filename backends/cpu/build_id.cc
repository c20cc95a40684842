#include "backends/cpu/build_id.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

#include "graph/base/digest.h"

// The linker's name for the start of the object that it is linking.
extern "C" const char __ehdr_start[];  // NOLINT(readability-identifier-naming)

namespace upflow::cpu {
namespace {

constexpr size_t kPageSize = 4096;

// Empty if there is none. A note is the size of its owner's name, the size of its content, its type, and those two.
std::string_view BuildIdIn(std::string_view first_page) {
  constexpr uint32_t kType = NT_GNU_BUILD_ID;
  const std::string type_and_owner = std::string(reinterpret_cast<const char*>(&kType), 4).append(ELF_NOTE_GNU, 4);
  const size_t at = first_page.find(type_and_owner, sizeof(Elf64_Ehdr));
  if (!first_page.starts_with(ELFMAG) || at == std::string_view::npos) return {};
  uint32_t size = 0;
  std::memcpy(&size, first_page.data() + at - sizeof size, sizeof size);
  return first_page.substr(at + type_and_owner.size(), size);
}

bool AppendPage(int file, std::string& bytes) {
  char page[kPageSize];
  const ssize_t count = read(file, page, sizeof page);
  if (count > 0) bytes.append(page, count);
  return count > 0;
}

}  // namespace

std::string BuildIdOf(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return "";
  std::string bytes;
  bool has_more = AppendPage(file, bytes);
  const std::string build_id(BuildIdIn(bytes));
  while (build_id.empty() && has_more) has_more = AppendPage(file, bytes);
  close(file);
  return ToString(DigestOf(build_id.empty() ? bytes : build_id));
}

std::string OwnBuildId() { return ToString(DigestOf(BuildIdIn({__ehdr_start, kPageSize}))); }

}  // namespace upflow::cpu
