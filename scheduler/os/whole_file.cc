#include "scheduler/os/whole_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "graph/base/file.h"

namespace upflow {
namespace {

// The page cache takes its page size from the writes, and kernels read weights faster from huge pages.
bool WriteInHugePages(const File& file, std::span<const std::string_view> parts, const Pause& pause) {
  constexpr size_t kHugePage = size_t{2} << 20;  // Where they are larger, one would be too much to buffer.
  std::string page;
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const size_t taken = std::min(part.size(), kHugePage - page.size());
      page.append(part.substr(0, taken));
      part.remove_prefix(taken);
      if (page.size() < kHugePage) break;
      if (!file.Write(page.data(), page.size())) return false;
      page.clear();
      if (pause) pause();
    }
  }
  return file.Write(page.data(), page.size());
}

// A write past `ulimit -f` would kill the application with SIGXFSZ.
bool IsWithinSizeLimit(std::span<const std::string_view> parts) {
  rlim_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

}  // namespace

Status WriteWholeFile(const std::string& path, std::span<const std::string_view> parts, FileUse use,
                      const Pause& pause) {
  if (!IsWithinSizeLimit(parts)) return InvalidArgument("it would pass this process's limit on the size of files");
  const bool is_kept = use == FileUse::kKept;
  uint64_t nonce = 0;
  // Not std::random_device, whose CPUID takes a virtual machine longer than writing a small file does.
  if (getentropy(&nonce, sizeof nonce) != 0) nonce = syscall(SYS_gettid);
  const std::string temporary = fmt::format("{}{}{:x}", path, kUnfinished, nonce);
  const File file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_kept ? 0666 : 0600));
  if (file.is_open() && WriteInHugePages(file, parts, pause) && (!is_kept || fsync(file.descriptor()) == 0) &&
      rename(temporary.c_str(), path.c_str()) == 0) {
    return Ok();
  }
  const std::string cause = std::generic_category().message(errno);
  if (file.is_open()) unlink(temporary.c_str());
  return InvalidArgument("{}", cause);
}

}  // namespace upflow
