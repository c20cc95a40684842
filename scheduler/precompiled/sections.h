#pragma once

// The container of a precompiled model: named runs of bytes, each with a digest. docs/precompiled.md has the layout.

#include <map>
#include <string>
#include <string_view>

#include "graph/base/digest.h"
#include "graph/base/status.h"

namespace upflow {

// By name. They refer to memory that is the caller's.
using SectionMap = std::map<std::string, std::string_view>;

bool StartsLikeSections(std::string_view file);
Status WriteSections(const std::string& path, const SectionMap& sections);

class Sections {
 public:
  // Reads only the framing, so the pages of large sections stay untouched.
  static Result<Sections> Parse(std::string_view file);

  // These check the digests of what they return.
  Result<std::string_view> Read(const std::string& name) const;
  // By the rest of their names.
  Result<SectionMap> ReadAllUnder(const std::string& prefix) const;

 private:
  struct Section {
    std::string_view bytes;
    Digest digest;
  };

  std::map<std::string, Section> sections_;
};

}  // namespace upflow
