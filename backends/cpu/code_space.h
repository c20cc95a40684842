#pragma once

#include <mutex>
#include <string_view>
#include <unordered_set>

#include "backends/cpu/compiler/protocol.h"

namespace upflow::cpu {

// The executable memory of a device. Equal code is mapped once, and no page is ever both writable and executable.
class CodeSpace {
 public:
  CodeSpace() = default;
  ~CodeSpace();
  CodeSpace(const CodeSpace&) = delete;
  CodeSpace& operator=(const CodeSpace&) = delete;

  // Any thread may call this.
  Result<EntryPoint> Map(std::string_view code);

 private:
  std::mutex mutex_;
  std::unordered_set<std::string_view> mappings_;
};

}  // namespace upflow::cpu
