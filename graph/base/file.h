#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace upflow {

// What the system knows of one version of a file. Times are in nanoseconds.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t modified = 0;
  int64_t changed = 0;  // Nobody can set it back. It also moves with the file's mode and links.

  static FileStamp Of(const struct stat& facts) {
    const auto nanoseconds = [](timespec time) {
      return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
    };
    return {facts.st_dev, facts.st_ino, static_cast<uint64_t>(facts.st_size), nanoseconds(facts.st_mtim),
            nanoseconds(facts.st_ctim)};
  }
  bool IsOfSameFileAs(const FileStamp& other) const { return device == other.device && inode == other.inode; }
  bool operator==(const FileStamp&) const = default;
};

// An owned file descriptor. Reads and writes move all the bytes, or return false; errno is 0 if the file ended first.
class File {
 public:
  File() = default;
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  FileStamp stamp() const {
    struct stat facts{};
    fstat(descriptor_, &facts);
    return FileStamp::Of(facts);
  }

  bool ReadAt(uint64_t offset, void* data, size_t size) const {
    return Move(size, [&](size_t done) {
      return pread(descriptor_, static_cast<char*>(data) + done, size - done, static_cast<off_t>(offset + done));
    });
  }
  bool Write(const void* data, size_t size) const {
    return Move(size,
                [&](size_t done) { return write(descriptor_, static_cast<const char*>(data) + done, size - done); });
  }

 private:
  template <class Call>
  static bool Move(size_t size, const Call& call) {
    for (size_t done = 0; done < size;) {
      const ssize_t moved = call(done);
      if (moved == 0) errno = 0;
      if (moved <= 0 && errno != EINTR) return false;
      if (moved > 0) done += moved;
    }
    return true;
  }

  int descriptor_ = -1;
};

}  // namespace upflow
