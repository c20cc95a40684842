#include "graph/base/cgroup.h"

#include <algorithm>

#include "graph/base/system_file.h"

namespace upflow {
namespace {

struct MemoryFiles {
  const char* limit;
  const char* usage;
  std::string_view cache_keys[2];  // In memory.stat.
};

constexpr MemoryFiles kMemoryFiles1 = {
    "/memory.limit_in_bytes", "/memory.usage_in_bytes", {"\ntotal_active_file ", "\ntotal_inactive_file "}};
constexpr MemoryFiles kMemoryFiles2 = {"/memory.max", "/memory.current", {"\nactive_file ", "\ninactive_file "}};

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

// An empty list, that of version 2, has only the empty name.
bool Lists(std::string_view list, std::string_view name) {
  return name.empty() ? list.empty() : std::ranges::count(Split(list, ','), name) != 0;
}

// mountinfo writes a space as \040.
std::string Unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return path;
}

// Each line of /proc/self/cgroup is "id:controllers:path".
std::string GroupIn(const std::string& memberships, std::string_view controller) {
  for (const std::string& line : Split(memberships, '\n')) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second != std::string::npos && Lists(line.substr(first + 1, second - first - 1), controller)) {
      return line.substr(second + 1);
    }
  }
  return "/";
}

void Tighten(std::optional<uint64_t>& least, uint64_t bound) { least = std::min(least.value_or(bound), bound); }

}  // namespace

Cgroups::Cgroups(std::string root) : root_(std::move(root)) {
  // Each line is "id parent device top folder options [tags...] - type source options".
  for (const std::string& line : Split(ReadSystemFile(root_ + "/proc/self/mountinfo"), '\n')) {
    const size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    const std::vector<std::string> words = Split(line, ' ');
    if (words.size() < 5) continue;
    const bool is_version_2 = line.substr(dash).starts_with(" - cgroup2 ");
    mounts_.push_back({is_version_2 ? "" : words.back(), Unescaped(words[3]), Unescaped(words[4])});
  }
  // A sandbox may show the files in their usual places without listing a mount.
  for (const std::string controller : {"", "cpu", "memory"}) {
    const std::string folder = "/sys/fs/cgroup" + (controller.empty() ? "" : "/" + controller);
    if (std::ranges::count(mounts_, folder, &Mount::folder) == 0) mounts_.push_back({controller, "/", folder});
  }
}

const Cgroups& Cgroups::OfThisProcess() {
  static const Cgroups kCgroups;
  return kCgroups;
}

std::vector<Cgroups::Group> Cgroups::GroupsWith(std::string_view controller) const {
  const std::string memberships = ReadSystemFile(root_ + "/proc/self/cgroup");
  std::vector<Group> groups;
  for (const Mount& mount : mounts_) {
    const bool is_version_2 = mount.controllers.empty();
    if (!is_version_2 && !Lists(mount.controllers, controller)) continue;
    const std::vector<std::string> own = Split(GroupIn(memberships, is_version_2 ? "" : controller), '/');
    const std::vector<std::string> top = Split(mount.top_group, '/');
    auto [below, unmatched] = std::ranges::mismatch(own, top);
    if (unmatched != top.end() && !own.empty()) continue;  // It shows another part of the tree.
    groups.push_back({root_ + mount.folder, is_version_2});
    for (; below != own.end(); ++below) groups.push_back({groups.back().folder + "/" + *below, is_version_2});
  }
  return groups;
}

std::optional<uint64_t> Cgroups::CpuQuota() const {
  std::optional<uint64_t> cores;
  for (const auto& [folder, is_version_2] : GroupsWith("cpu")) {
    const std::string limit = ReadSystemFile(folder + (is_version_2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
    const uint64_t quota = NumberAfter("", limit).value_or(0);
    if (quota == 0) continue;
    const std::optional<uint64_t> period =
        is_version_2 ? NumberAfter(" ", limit) : NumberAfter("", ReadSystemFile(folder + "/cpu.cfs_period_us"));
    if (period > 0U) Tighten(cores, (quota + *period - 1) / *period);
  }
  return cores;
}

std::optional<uint64_t> Cgroups::MemoryRoom() const {
  constexpr uint64_t kNoLimit = uint64_t{1} << 60;  // Version 1 has no word for it.
  std::optional<uint64_t> room;
  for (const auto& [folder, is_version_2] : GroupsWith("memory")) {
    const MemoryFiles& files = is_version_2 ? kMemoryFiles2 : kMemoryFiles1;
    const uint64_t limit = NumberAfter("", ReadSystemFile(folder + files.limit)).value_or(kNoLimit);
    if (limit >= kNoLimit) continue;
    uint64_t used = NumberAfter("", ReadSystemFile(folder + files.usage)).value_or(0);
    const std::string figures = ReadSystemFile(folder + "/memory.stat");
    for (const std::string_view key : files.cache_keys) used -= std::min(used, NumberAfter(key, figures).value_or(0));
    Tighten(room, limit - std::min(limit, used));
  }
  return room;
}

}  // namespace upflow
