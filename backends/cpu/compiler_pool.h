#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "backends/cpu/worker.h"
#include "graph/base/digest.h"

namespace upflow::cpu {

// Compiles each distinct request once. There are as many workers as callers at a time; they are reused, and ended soon
// after the last request.
class CompilerPool {
 public:
  CompilerPool(std::string path, double timeout_seconds) : path_(std::move(path)), timeout_seconds_(timeout_seconds) {}
  ~CompilerPool();

  // The code for each request. Any thread may call this. Rather than wait for a piece that another is compiling, it
  // compiles the rest and returns kCancelled, so that its thread can start on other kernels. The second call waits.
  Result<std::vector<std::string>> Compile(const std::vector<CompileRequest>& requests);

 private:
  using Lock = std::unique_lock<std::mutex>;

  Result<std::string> Obtain(const std::string& request);  // From the stock, or else from a worker.
  void Park(std::unique_ptr<Worker> worker);
  void EndIdleWorkers();

  const std::string path_;
  const double timeout_seconds_;

  std::mutex mutex_;
  std::map<std::string, std::string> code_;  // By request.
  size_t code_bytes_ = 0;
  std::set<std::string> being_compiled_;
  std::condition_variable compiled_;
  std::set<Digest> put_off_;
  std::vector<std::unique_ptr<Worker>> idle_;
  uint64_t times_parked_ = 0;
  std::thread reaper_;  // Runs only while there are idle workers.
  bool reaper_runs_ = false;
  std::condition_variable closing_;
  bool is_closing_ = false;
};

// A pool for each process. In a forked child the parent's workers and threads are not ours, so its pool is abandoned.
class ForkSafeCompilerPool {
 public:
  ForkSafeCompilerPool(std::string path, double timeout_seconds)
      : path_(std::move(path)), timeout_seconds_(timeout_seconds) {}
  ~ForkSafeCompilerPool();

  CompilerPool* operator->();

 private:
  const std::string path_;
  const double timeout_seconds_;
  std::mutex mutex_;
  pid_t process_ = 0;
  CompilerPool* pool_ = nullptr;  // Owned by `process_`.
};

}  // namespace upflow::cpu
