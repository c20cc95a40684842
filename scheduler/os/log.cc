#include "scheduler/os/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <mutex>

namespace upflow {
namespace {

class ForwardingSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit ForwardingSink(LogSink sink) : sink_(std::move(sink)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    sink_(static_cast<LogLevel>(message.level), std::string(message.payload.data(), message.payload.size()));
  }
  void flush_() override {}

  LogSink sink_;
};

spdlog::level::level_enum SpdlogLevel(LogLevel level) { return static_cast<spdlog::level::level_enum>(level); }

}  // namespace

Log::Log(LogLevel threshold, LogSink sink) : logger_(std::make_shared<spdlog::logger>("upflow")) {
  logger_->set_level(sink ? SpdlogLevel(threshold) : spdlog::level::off);
  logger_->set_error_handler([](const std::string&) {});  // The default one prints.
  if (sink) logger_->sinks().push_back(std::make_shared<ForwardingSink>(std::move(sink)));
}

bool Log::Wants(LogLevel level) const { return logger_->should_log(SpdlogLevel(level)); }

void Log::Write(LogLevel level, const std::string& message) const {
  logger_->log(SpdlogLevel(level), spdlog::string_view_t(message));
}

}  // namespace upflow
