#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "graph/base/format.h"

namespace spdlog {
class logger;
}

namespace upflow {

// The numbers are those of UF_LOG_*, and of spdlog's levels.
enum class LogLevel : uint8_t { kDebug = 1, kInfo = 2, kWarning = 3, kError = 4 };

using LogSink = std::function<void(LogLevel, const std::string&)>;

// A private spdlog logger, unknown to spdlog's registry. Without a sink it writes nothing.
class Log {
 public:
  Log(LogLevel threshold, LogSink sink);

  bool Wants(LogLevel level) const;
  void Write(LogLevel level, const std::string& message) const;

  template <class... Args>
  void Write(LogLevel level, fmt::format_string<const Args&...> message, const Args&... args) const
    requires(sizeof...(Args) > 0)
  {
    if (Wants(level)) Write(level, fmt::format(message, args...));
  }

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace upflow
