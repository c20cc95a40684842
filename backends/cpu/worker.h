#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "backends/cpu/compiler/protocol.h"

namespace upflow::cpu {

// One compiler process. Destroying this ends the process and waits for it.
class Worker {
 public:
  static Result<std::unique_ptr<Worker>> Start(const std::string& path, double timeout_seconds);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // `request` is an encoded CompileRequest. An error means that the process crashed or hung, and has been ended.
  Result<CompileReply> Ask(std::string_view request);

 private:
  Worker(std::string path, double timeout_seconds) : path_(std::move(path)), timeout_seconds_(timeout_seconds) {}
  Status Spawn(int its_socket);
  std::string End();  // Says how the process ended.
  std::string LastWords() const;

  std::string path_;
  double timeout_seconds_;
  pid_t pid_ = 0;
  int socket_ = -1;
  int output_ = -1;  // A file in memory that takes what the process prints.
};

}  // namespace upflow::cpu
