#include "scheduler/os/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <utility>
#include <vector>

#include "graph/base/archive.h"
#include "graph/base/machine_memory.h"
#include "scheduler/os/whole_file.h"

namespace upflow {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kFormat = 0x3130'4548'4341'4655;  // "UFACHE01"
constexpr time_t kHour = 3600;

std::string HeaderOf(const Digest& key, std::string_view payload) { return Serialize(kFormat, key, DigestOf(payload)); }

// Entries are code, so whoever can write them can run code in this process.
bool IsPrivate(const struct stat& facts) {
  return (facts.st_uid == geteuid() || facts.st_uid == 0) && (facts.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

File OpenEntry(const std::string& path, struct stat& facts) {
  File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.is_open() || fstat(file.descriptor(), &facts) != 0 || !S_ISREG(facts.st_mode) || !IsPrivate(facts))
    return {};
  return file;
}

// Of the regular files at any depth. One that vanishes meanwhile is left out.
DiskCache::Usage UsageOf(const std::string& folder) {
  DiskCache::Usage usage;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error); file != fs::end(file); file.increment(error)) {
    struct stat facts{};
    if (lstat(file->path().c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) continue;
    ++usage.files;
    usage.bytes += facts.st_size;
  }
  return usage;
}

// The folder is the user's choice, and may have held an "entries" of theirs.
bool IsNamedLikeAnEntry(const std::string& name) {
  const std::string key = name.substr(0, name.find(kUnfinished));
  return key.size() == 2 * sizeof(Digest) && key.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

DiskCache::DiskCache(const std::string& folder, uint64_t limit, const Log& log) : limit_(limit), log_(log) {
  if (folder.empty()) return;
  std::error_code ignored;
  folder_ = fs::absolute(folder, ignored);
  entries_ = folder_ + "/entries";
  vendors_ = folder_ + "/upflow-vendors";
}

std::string DiskCache::VendorFolder(std::string_view device_kind) const {
  return enabled() ? fmt::format("{}/{}", vendors_, device_kind) : "";
}

std::string DiskCache::PathOf(const Digest& key) const { return fmt::format("{}/{}", entries_, key); }

std::optional<std::string> DiskCache::Read(const Digest& key) const {
  struct stat facts{};
  const File file = enabled() ? OpenEntry(PathOf(key), facts) : File();
  if (!file.is_open()) return std::nullopt;
  // The access time tells eviction what is in use, even where the file system does not keep it.
  const timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
  if (facts.st_atime + kHour < time(nullptr)) futimens(file.descriptor(), times);
  std::string header = HeaderOf(key, "");
  if (std::cmp_greater_equal(facts.st_size, header.size()) && CheckRoomOnMachine(facts.st_size).ok()) {
    std::string payload(facts.st_size - header.size(), '\0');
    if (file.ReadAt(0, header.data(), header.size()) && file.ReadAt(header.size(), payload.data(), payload.size()) &&
        header == HeaderOf(key, payload)) {
      return payload;
    }
  }
  log_.Write(LogLevel::kInfo, "the cache entry {} is damaged or outdated, and will be rebuilt", PathOf(key));
  return std::nullopt;
}

void DiskCache::Write(const Digest& key, std::string_view payload) const {
  if (const Status status = enabled() ? TryWrite(key, payload) : Ok(); !status.ok()) Warn(status);
}

Status DiskCache::TryWrite(const Digest& key, std::string_view payload) const {
  const std::string header = HeaderOf(key, payload);
  const std::string_view parts[] = {header, payload};
  return TryWriteFile(key, parts, nullptr);
}

Status DiskCache::TryWriteFile(const Digest& key, std::span<const std::string_view> parts, const Pause& pause) const {
  if (access(entries_.c_str(), F_OK) != 0) {
    std::error_code ignored;
    fs::create_directories(folder_, ignored);
    mkdir(entries_.c_str(), S_IRWXU);
  }
  UF_RETURN_IF_ERROR(WriteWholeFile(PathOf(key), parts, FileUse::kCacheEntry, pause));
  for (const std::string_view part : parts) written_ += part.size();
  return Ok();
}

void DiskCache::Warn(const Status& failure) const {
  if (has_warned_.exchange(true)) return;
  log_.Write(LogLevel::kWarning, "cannot write to the cache in {} ({}), so the next start will build again", folder_,
             failure.message());
}

Result<InputFile> DiskCache::OpenFile(const Digest& key) const {
  struct stat facts{};
  File file = OpenEntry(PathOf(key), facts);
  if (!file.is_open()) return NotFound("{} is missing, or others may write to it", PathOf(key));
  return InputFile::Of(std::move(file), PathOf(key));
}

void DiskCache::Evict() const {
  if (written_ <= evict_beyond_) return;
  evict_beyond_ = written_ + limit_ / 64;
  struct Entry {
    std::pair<time_t, long> used;
    uint64_t size;
    std::string path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(entries_, error); file != fs::directory_iterator(); file.increment(error)) {
    struct stat facts{};
    if (!IsNamedLikeAnEntry(file->path().filename()) || lstat(file->path().c_str(), &facts) != 0) continue;
    if (file->path().filename().native().find(kUnfinished) == std::string::npos) {
      entries.push_back(
          {{facts.st_atim.tv_sec, facts.st_atim.tv_nsec}, static_cast<uint64_t>(facts.st_size), file->path()});
      total += facts.st_size;
    } else if (facts.st_mtime + kHour < time(nullptr)) {
      unlink(file->path().c_str());
    }
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) { return a.used < b.used; });
  for (const Entry& entry : entries) {
    if (total <= limit_) break;
    unlink(entry.path.c_str());
    total -= entry.size;
  }
}

DiskCache::Usage DiskCache::UsageOfEntries() const {
  WriteBehind::FinishAll();
  return UsageOf(entries_);
}

DiskCache::Usage DiskCache::UsageOfVendors() const { return UsageOf(vendors_); }

Status DiskCache::Clear() const {
  WriteBehind::FinishAll();
  std::vector<fs::path> paths{vendors_};
  std::error_code error;
  for (fs::directory_iterator file(entries_, error); file != fs::directory_iterator(); file.increment(error)) {
    if (IsNamedLikeAnEntry(file->path().filename())) paths.push_back(file->path());
  }
  const auto has_failed = [&] { return error && error != std::errc::no_such_file_or_directory; };
  while (!has_failed() && !paths.empty()) {
    fs::remove_all(paths.back(), error);
    paths.pop_back();
  }
  return has_failed() ? InvalidArgument("cannot clear the cache in {}: {}", folder_, error.message()) : Ok();
}

std::string DefaultCacheFolder() {
  if (const char* chosen = std::getenv("UPFLOW_CACHE_DIR")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches != '\0') {
    return fmt::format("{}/upflow", caches);
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? fmt::format("{}/.cache/upflow", home) : "";
}

}  // namespace upflow
