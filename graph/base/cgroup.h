#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace upflow {

// What a process's control groups, of version 1 or 2, and all the groups above them, allow it. Each call reads anew.
class Cgroups {
 public:
  // `root` stands for "/".
  explicit Cgroups(std::string root = "");
  static const Cgroups& OfThisProcess();

  // The tightest quota of processor time in cores, rounded up.
  std::optional<uint64_t> CpuQuota() const;
  // The fewest bytes that any limit leaves. The page cache yields, and counts as free.
  std::optional<uint64_t> MemoryRoom() const;

 private:
  struct Mount {
    std::string controllers;  // Between commas. Empty for version 2.
    std::string top_group;    // The one that `folder` shows.
    std::string folder;
  };
  struct Group {
    std::string folder;
    bool is_version_2;
  };

  std::vector<Group> GroupsWith(std::string_view controller) const;

  const std::string root_;
  std::vector<Mount> mounts_;
};

}  // namespace upflow
