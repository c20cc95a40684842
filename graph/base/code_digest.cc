#include "graph/base/code_digest.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include <cstring>
#include <vector>

#include "graph/base/file.h"
#include "graph/base/piecewise_digest.h"

namespace upflow {
namespace {

using Bytes = std::span<const std::byte>;

// Empty if none of the notes is one.
Bytes BuildIdIn(Bytes notes, const Elf64_Phdr& segment) {
  const size_t alignment = segment.p_align == 8 ? 8 : 4;
  const auto padded = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
    Elf64_Nhdr note;
    std::memcpy(&note, &notes[at], sizeof note);
    const size_t contents = padded(at + sizeof note + note.n_namesz);
    if (contents + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        std::memcmp(&notes[at + sizeof note], ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
      return notes.subspan(contents, note.n_descsz);
    }
    at = padded(contents + note.n_descsz);
  }
  return {};
}

}  // namespace

std::optional<Digest> DigestOfCodeAt(const void* address) {
  Dl_info object{};
  link_map* map = nullptr;
  if (dladdr1(address, &object, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) == 0) return std::nullopt;
  const auto* header = static_cast<const Elf64_Ehdr*>(object.dli_fbase);
  const std::span segments(
      reinterpret_cast<const Elf64_Phdr*>(static_cast<const std::byte*>(object.dli_fbase) + header->e_phoff),
      header->e_phnum);
  const auto bytes_of = [&](const Elf64_Phdr& segment) {
    return Bytes(reinterpret_cast<const std::byte*>(map->l_addr + segment.p_vaddr), segment.p_filesz);
  };
  for (const Elf64_Phdr& segment : segments) {
    const Bytes id = segment.p_type == PT_NOTE ? BuildIdIn(bytes_of(segment), segment) : Bytes();
    if (!id.empty()) return DigestOf(id);
  }
  std::vector<Digest> digests;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R)
      digests.push_back(DigestOf(bytes_of(segment)));
  }
  return DigestOfPieces(digests);
}

std::optional<Digest> DigestOfBuildIdIn(const std::string& path) {
  constexpr size_t kMostNoteBytes = size_t{64} << 10;
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  Elf64_Ehdr header;
  if (!file.ReadAt(0, &header, sizeof header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  std::vector<Elf64_Phdr> segments(header.e_phnum);
  if (!file.ReadAt(header.e_phoff, segments.data(), segments.size() * sizeof(Elf64_Phdr))) return std::nullopt;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE || segment.p_filesz > kMostNoteBytes) continue;
    std::vector<std::byte> notes(segment.p_filesz);
    const Bytes id = file.ReadAt(segment.p_offset, notes.data(), notes.size()) ? BuildIdIn(notes, segment) : Bytes();
    if (!id.empty()) return DigestOf(id);
  }
  return std::nullopt;
}

}  // namespace upflow
