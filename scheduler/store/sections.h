#pragma once

// The container of a precompiled model: named runs of bytes, each with a digest. docs/precompiled.md has the layout.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/input_file.h"

namespace upflow {

// By name. They refer to memory that is the caller's.
using SectionMap = std::map<std::string, std::string_view>;
using Owners = std::vector<std::shared_ptr<const void>>;

// Of a range of `file`. A huge one is mapped if it can be.
Result<std::string_view> ViewOf(InputFile& file, uint64_t offset, size_t size, Owners& owners);

Result<bool> StartsLikeSections(InputFile& file);
// A reader skips the sections that it does not know, so a file with one that it must not skip gets a later version.
inline constexpr uint32_t kFirstFormat = 1, kNewestFormat = 2;
Status WriteSections(const std::string& path, const SectionMap& sections, uint32_t version = kFirstFormat);

class Sections {
 public:
  // Reads only the framing. `file` must outlive the result.
  static Result<Sections> Parse(InputFile& file);

  // These check the digests of what they return, which lives as long as `owners`.
  Result<std::string_view> Read(const std::string& name, Owners& owners) const;
  // By the rest of their names.
  Result<SectionMap> ReadAllUnder(const std::string& prefix, Owners& owners) const;

 private:
  struct Section {
    uint64_t offset;
    uint64_t size;
    Digest digest;
  };

  InputFile* file_ = nullptr;
  std::map<std::string, Section> sections_;
};

}  // namespace upflow
