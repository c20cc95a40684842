#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <utility>

namespace upflow {

// An owned file descriptor. Read() and Write() move all the bytes, or return false.
class File {
 public:
  File() = default;
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~File() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  bool Read(void* data, size_t size) const { return Move(read, static_cast<char*>(data), size); }
  bool Write(const void* data, size_t size) const { return Move(write, static_cast<const char*>(data), size); }

 private:
  template <class Call, class Byte>
  bool Move(const Call& call, Byte* data, size_t size) const {
    for (size_t done = 0; done < size;) {
      const ssize_t moved = call(descriptor_, data + done, size - done);
      if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
      if (moved > 0) done += moved;
    }
    return true;
  }

  int descriptor_ = -1;
};

}  // namespace upflow
