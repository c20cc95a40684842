#include "scheduler/precompiled/sections.h"

#include <bit>
#include <vector>

#include "scheduler/cache/whole_file.h"

namespace upflow {
namespace {

static_assert(std::endian::native == std::endian::little, "the headers below are stored as they lie in memory");

// As in PNG, the first and last bytes expose a transfer in text mode.
constexpr std::string_view kMagic = "\x89UPFLOW\n";
constexpr uint32_t kFormatVersion = 1;

struct FileHeader {
  uint32_t version;
  uint32_t section_count;
};

struct SectionHeader {
  uint64_t name_size;
  uint64_t size;
  Digest digest;
};

template <class Header>
std::string_view BytesOf(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

Digest DigestOfSection(std::string_view name, std::string_view bytes) {
  return DigestOf(std::string(name).append(BytesOf(DigestOf(bytes))));
}

Status Damage(std::string_view what) {
  return InvalidModel("the precompiled model is {}; copy it again, or compile the ONNX model again", what);
}

Result<std::string_view> Take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) return Damage("cut short or damaged");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

template <class Header>
Result<Header> TakeHeader(std::string_view& rest) {
  UF_ASSIGN_OR_RETURN(const std::string_view bytes, Take(rest, sizeof(Header)));
  Header header;
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

}  // namespace

bool StartsLikeSections(std::string_view file) { return file.starts_with(kMagic); }

Status WriteSections(const std::string& path, const SectionMap& sections) {
  const FileHeader file_header{kFormatVersion, static_cast<uint32_t>(sections.size())};
  std::vector<SectionHeader> headers;
  headers.reserve(sections.size());  // The parts point into it.
  std::vector<std::string_view> parts{kMagic, BytesOf(file_header)};
  for (const auto& [name, bytes] : sections) {
    headers.push_back({name.size(), bytes.size(), DigestOfSection(name, bytes)});
    parts.insert(parts.end(), {BytesOf(headers.back()), name, bytes});
  }
  return WriteWholeFile(path, parts, FileUse::kKept).In("cannot write {}", path);
}

Result<Sections> Sections::Parse(std::string_view file) {
  if (!StartsLikeSections(file)) return InvalidModel("this is not a precompiled model");
  file.remove_prefix(kMagic.size());
  UF_ASSIGN_OR_RETURN(const FileHeader file_header, TakeHeader<FileHeader>(file));
  if (file_header.version != kFormatVersion) {
    return Unsupported(
        "the precompiled model has format version {}, but this Upflow reads {}; upgrade Upflow, or compile the ONNX "
        "model again with this one",
        file_header.version, kFormatVersion);
  }
  Sections parsed;
  for (uint32_t index = 0; index < file_header.section_count; ++index) {
    UF_ASSIGN_OR_RETURN(const SectionHeader header, TakeHeader<SectionHeader>(file));
    UF_ASSIGN_OR_RETURN(const std::string_view name, Take(file, header.name_size));
    UF_ASSIGN_OR_RETURN(const std::string_view bytes, Take(file, header.size));
    parsed.sections_[std::string(name)] = {bytes, header.digest};
  }
  if (!file.empty()) return Damage("damaged");
  return parsed;
}

Result<std::string_view> Sections::Read(const std::string& name) const {
  const auto found = sections_.find(name);
  if (found == sections_.end() || DigestOfSection(name, found->second.bytes) != found->second.digest) {
    return Damage(fmt::format("damaged in its part \"{}\"", name));
  }
  return found->second.bytes;
}

Result<SectionMap> Sections::ReadAllUnder(const std::string& prefix) const {
  SectionMap found;
  for (auto at = sections_.lower_bound(prefix); at != sections_.end() && at->first.starts_with(prefix); ++at) {
    UF_ASSIGN_OR_RETURN(found[at->first.substr(prefix.size())], Read(at->first));
  }
  return found;
}

}  // namespace upflow
