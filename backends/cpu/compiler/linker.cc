#include "backends/cpu/compiler/linker.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace upflow::cpu {
namespace {

template <class T>
T Read(std::string_view bytes, size_t offset, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes.data() + offset + index * sizeof value, sizeof value);
  return value;
}

// Gives the 32-bit `word` at `place` so that it refers to `address`. Both count from the start of the block.
//
// AArch64 reaches a constant with ADRP, which yields its 4 KB page, and an offset into that page. Pages would tie the
// block to a page boundary, so the ADRP becomes an ADR that yields the exact address, and the offset stays zero.
Result<uint32_t> Relocate(uint32_t kind, uint32_t word, int64_t place, int64_t address) {
  const int64_t distance = address - place;
  switch (kind) {
    case R_X86_64_PC32:
    case R_AARCH64_PREL32:
      return static_cast<uint32_t>(distance);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      if (distance >= 1 << 20) return BuildFailure("a constant lies {} bytes from its use, beyond 1 MB", distance);
      constexpr uint32_t kAdr = 0x10000000;
      constexpr uint32_t kRegister = 0x1f;
      return static_cast<uint32_t>(kAdr | (distance & 3) << 29 | (distance >> 2 & 0x7ffff) << 5 | (word & kRegister));
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC:
    case R_AARCH64_LDST16_ABS_LO12_NC:
    case R_AARCH64_LDST32_ABS_LO12_NC:
    case R_AARCH64_LDST64_ABS_LO12_NC:
    case R_AARCH64_LDST128_ABS_LO12_NC:
      return word;
    default:
      return BuildFailure("the code needs a relocation of kind {}, which is not position-independent", kind);
  }
}

class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object) {
    const auto header = Read<Elf64_Ehdr>(object, 0);
    for (size_t i = 0; i < header.e_shnum; ++i) sections_.push_back(Read<Elf64_Shdr>(object, header.e_shoff, i));
    starts_.resize(sections_.size());
  }

  Result<std::string> Run() {
    Place(SHF_ALLOC | SHF_EXECINSTR);
    Place(SHF_ALLOC);
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_RELA) UF_RETURN_IF_ERROR(Apply(section));
    }
    return std::move(block_);
  }

 private:
  void Place(uint64_t flags) {
    for (size_t i = 0; i < sections_.size(); ++i) {
      const Elf64_Shdr& section = sections_[i];
      if ((section.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != flags) continue;
      const size_t alignment = std::max<size_t>(section.sh_addralign, 1);
      starts_[i] = (block_.size() + alignment - 1) / alignment * alignment;
      block_.resize(starts_[i]);
      block_ += object_.substr(section.sh_offset, section.sh_size);
    }
  }

  Status Apply(const Elf64_Shdr& relocations) {
    const Elf64_Shdr& symbols = sections_[relocations.sh_link];
    for (size_t i = 0; i < relocations.sh_size / sizeof(Elf64_Rela); ++i) {
      const auto relocation = Read<Elf64_Rela>(object_, relocations.sh_offset, i);
      const auto symbol = Read<Elf64_Sym>(object_, symbols.sh_offset, ELF64_R_SYM(relocation.r_info));
      if (symbol.st_shndx == SHN_UNDEF) {
        return BuildFailure("the code calls {}, but a kernel must stand alone",
                            object_.data() + sections_[symbols.sh_link].sh_offset + symbol.st_name);
      }
      const int64_t place = starts_[relocations.sh_info] + relocation.r_offset;
      const int64_t address = starts_[symbol.st_shndx] + symbol.st_value + relocation.r_addend;
      UF_ASSIGN_OR_RETURN(const uint32_t word,
                          Relocate(ELF64_R_TYPE(relocation.r_info), Read<uint32_t>(block_, place), place, address));
      std::memcpy(block_.data() + place, &word, sizeof word);
    }
    return Ok();
  }

  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<size_t> starts_;  // Of each section in the block.
  std::string block_;
};

}  // namespace

Result<std::string> Link(std::string_view object) { return Linker(object).Run(); }

}  // namespace upflow::cpu
