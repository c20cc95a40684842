#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/digest.h"
#include "scheduler/device/backend_library.h"
#include "scheduler/os/log.h"

namespace upflow {

// A runtime's backends. An installed one is loaded when it is first needed, so a start from the plan cache pays for no
// device that it does not use. Any thread may call the methods, and their results last.
//
// A kind's name belongs to the application's own backend, else to the installed one of that name, else to the first.
class BackendSet {
 public:
  explicit BackendSet(const Log& log) : log_(log) {}
  // Call once, before the rest.
  Status Open(std::span<const std::string> own_paths);

  // Null if there is none.
  const DeviceKind* Find(std::string_view name);
  // Loads every backend.
  const std::vector<DeviceKind>& kinds();
  // Why some could not be loaded, each after a semicolon.
  std::string Failures();

  // Of this library and all backends. For one that is not loaded yet it goes by the file, so kinds() may change it.
  std::optional<Digest> DigestOfCode();

 private:
  struct Backend {
    std::string path;
    bool is_own = false;
    std::optional<Result<std::vector<DeviceKind>>> kinds;  // Nothing until it is loaded.
    std::optional<Digest> code;                            // Nothing until it is asked for.
  };

  std::span<const DeviceKind> KindsOf(Backend& backend) const;
  const DeviceKind* Owner(std::string_view name);
  std::optional<Digest> DigestOf(Backend& backend) const;

  const Log& log_;
  std::mutex mutex_;
  std::vector<Backend> backends_;
  std::optional<std::vector<DeviceKind>> kinds_;
  std::optional<Digest> own_code_;
};

}  // namespace upflow
