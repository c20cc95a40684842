#include "scheduler/store/sections.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "graph/base/archive.h"
#include "scheduler/os/whole_file.h"

namespace upflow {
namespace {

// As in PNG, the first and last bytes expose a transfer in text mode.
constexpr std::string_view kMagic = "\x89UPFLOW\n";

struct FileHeader {
  uint32_t version;
  uint32_t section_count;
  void Fields(auto& visit) { visit(version, section_count); }
};

struct SectionHeader {
  uint64_t name_size;
  uint64_t size;
  Digest digest;
  void Fields(auto& visit) { visit(name_size, size, digest); }
};

Digest DigestOfSection(std::string_view name, std::string_view bytes) {
  return DigestOf(std::string(name).append(Serialize(DigestOf(bytes))));
}

Status Damage(std::string_view what) {
  return InvalidModel("the precompiled model is {}; copy it again, or compile the ONNX model again", what);
}

// Gives the offset of the next `size` bytes, and passes them.
Result<uint64_t> Take(const InputFile& file, uint64_t& next, uint64_t size) {
  if (size > file.size() - next) return Damage("cut short or damaged");
  return std::exchange(next, next + size);
}

template <class Header>
Result<Header> TakeHeader(InputFile& file, uint64_t& next) {
  std::string bytes = Serialize(Header());
  UF_ASSIGN_OR_RETURN(const uint64_t offset, Take(file, next, bytes.size()));
  UF_RETURN_IF_ERROR(file.Read(offset, std::as_writable_bytes(std::span(bytes))));
  return *Deserialize<Header>(bytes);
}

}  // namespace

Result<std::string_view> ViewOf(InputFile& file, uint64_t offset, size_t size, Owners& owners) {
  constexpr size_t kSmallestMapped = size_t{1} << 30;
  UF_ASSIGN_OR_RETURN(const SharedBytes range,
                      size < kSmallestMapped ? file.Copy(offset, size) : file.Map(offset, size));
  owners.push_back(range.owner);
  return std::string_view(reinterpret_cast<const char*>(range.bytes.data()), size);
}

Result<bool> StartsLikeSections(InputFile& file) {
  std::string head(std::min<uint64_t>(file.size(), kMagic.size()), '\0');
  UF_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(head))));
  return head == kMagic;
}

Status WriteSections(const std::string& path, const SectionMap& sections, uint32_t version) {
  const std::string file_header = Serialize(FileHeader{version, static_cast<uint32_t>(sections.size())});
  std::vector<std::string> headers;
  headers.reserve(sections.size());  // The parts point into it.
  std::vector<std::string_view> parts{kMagic, file_header};
  for (const auto& [name, bytes] : sections) {
    headers.push_back(Serialize(SectionHeader{name.size(), bytes.size(), DigestOfSection(name, bytes)}));
    parts.insert(parts.end(), {headers.back(), name, bytes});
  }
  return WriteWholeFile(path, parts, FileUse::kKept).In("cannot write {}", path);
}

Result<Sections> Sections::Parse(InputFile& file) {
  UF_ASSIGN_OR_RETURN(const bool has_magic, StartsLikeSections(file));
  if (!has_magic) return InvalidModel("this is not a precompiled model");
  uint64_t next = kMagic.size();
  UF_ASSIGN_OR_RETURN(const FileHeader file_header, TakeHeader<FileHeader>(file, next));
  if (file_header.version < kFirstFormat || file_header.version > kNewestFormat) {
    return Unsupported(
        "the precompiled model has format version {}, but this Upflow reads up to {}; upgrade Upflow, or compile the "
        "ONNX model again with this one",
        file_header.version, kNewestFormat);
  }
  Sections parsed;
  parsed.file_ = &file;
  for (uint32_t index = 0; index < file_header.section_count; ++index) {
    UF_ASSIGN_OR_RETURN(const SectionHeader header, TakeHeader<SectionHeader>(file, next));
    UF_ASSIGN_OR_RETURN(const uint64_t name_at, Take(file, next, header.name_size));
    UF_ASSIGN_OR_RETURN(const uint64_t contents_at, Take(file, next, header.size));
    Owners owners;
    UF_ASSIGN_OR_RETURN(const std::string_view name, ViewOf(file, name_at, header.name_size, owners));
    parsed.sections_[std::string(name)] = {contents_at, header.size, header.digest};
  }
  if (next != file.size()) return Damage("damaged");
  return parsed;
}

Result<std::string_view> Sections::Read(const std::string& name, Owners& owners) const {
  if (const auto found = sections_.find(name); found != sections_.end()) {
    UF_ASSIGN_OR_RETURN(const std::string_view bytes, ViewOf(*file_, found->second.offset, found->second.size, owners));
    if (DigestOfSection(name, bytes) == found->second.digest) return bytes;
  }
  return Damage(fmt::format("damaged in its part \"{}\"", name));
}

Result<SectionMap> Sections::ReadAllUnder(const std::string& prefix, Owners& owners) const {
  SectionMap found;
  for (auto at = sections_.lower_bound(prefix); at != sections_.end() && at->first.starts_with(prefix); ++at) {
    UF_ASSIGN_OR_RETURN(found[at->first.substr(prefix.size())], Read(at->first, owners));
  }
  return found;
}

}  // namespace upflow
