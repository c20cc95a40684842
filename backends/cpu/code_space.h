#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "backends/cpu/compiler/protocol.h"

namespace upflow::cpu {

// The executable memory of a device. Equal code is mapped once, and no page is ever both writable and executable.
class CodeSpace {
 public:
  // Its first byte is an EntryPoint. It is unmapped when the last copy goes, which must be before the CodeSpace does.
  using Code = std::shared_ptr<const char>;

  // Any thread may call this.
  Result<Code> Map(std::string_view code);

 private:
  void Unmap(std::string_view mapping);

  std::mutex mutex_;
  std::unordered_map<std::string_view, std::weak_ptr<const char>> mappings_;
};

}  // namespace upflow::cpu
