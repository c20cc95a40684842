#include "backends/cpu/compiler_pool.h"

#include <unistd.h>

#include <chrono>

#include "backends/cpu/compiler/stock.h"

namespace upflow::cpu {
namespace {

constexpr std::chrono::milliseconds kIdleLife(250);
// Of code that is kept between builds. A server may load different models without end.
constexpr size_t kMostKeptBytes = size_t{16} << 20;

}  // namespace

CompilerPool::~CompilerPool() {
  {
    const Lock lock(mutex_);
    is_closing_ = true;
  }
  closing_.notify_all();
  if (reaper_.joinable()) reaper_.join();
}

Result<std::vector<std::string>> CompilerPool::Compile(const std::vector<CompileRequest>& requests) {
  const Digest kernel = DigestOf(Serialize(requests));
  Lock lock(mutex_);
  const bool must_wait = put_off_.erase(kernel) != 0;
  std::vector<std::string> pieces;
  for (const CompileRequest& request : requests) {
    const std::string encoded = Serialize(request);
    compiled_.wait(lock, [&] { return !must_wait || !being_compiled_.contains(encoded); });
    if (const auto known = code_.find(encoded); known != code_.end()) {
      pieces.push_back(known->second);
    } else if (being_compiled_.insert(encoded).second) {
      lock.unlock();
      const Result<std::string> code = Guarded([&] { return Obtain(encoded); });
      lock.lock();
      being_compiled_.erase(encoded);
      compiled_.notify_all();
      UF_RETURN_IF_ERROR(code.status());
      code_bytes_ += code->size();
      pieces.push_back(code_[encoded] = *code);
    }
  }
  if (pieces.size() == requests.size()) return pieces;
  put_off_.insert(kernel);
  return Cancelled("another call is compiling a piece of this kernel");
}

Result<std::string> CompilerPool::Obtain(const std::string& request) {
  if (std::optional<std::string> code = FindInStock(path_, request)) return *std::move(code);
  std::unique_ptr<Worker> worker;
  if (const Lock lock(mutex_); !idle_.empty()) {
    worker = std::move(idle_.back());
    idle_.pop_back();
  }
  if (worker == nullptr) {
    UF_ASSIGN_OR_RETURN(worker, Worker::Start(path_, timeout_seconds_));
  }
  UF_ASSIGN_OR_RETURN(CompileReply reply, worker->Ask(request));
  Park(std::move(worker));
  if (!reply.error.empty()) return BuildFailure("the compiler failed: {}", reply.error);
  return std::move(reply.code);
}

void CompilerPool::Park(std::unique_ptr<Worker> worker) {
  const Lock lock(mutex_);
  idle_.push_back(std::move(worker));
  ++times_parked_;
  if (reaper_runs_) return;
  if (reaper_.joinable()) reaper_.join();
  reaper_ = std::thread([this] { EndIdleWorkers(); });
  reaper_runs_ = true;
}

void CompilerPool::EndIdleWorkers() {
  Lock lock(mutex_);
  for (uint64_t seen = 0; seen != times_parked_ && !is_closing_;) {
    seen = times_parked_;
    closing_.wait_for(lock, kIdleLife, [&] { return is_closing_; });
  }
  idle_.clear();
  if (code_bytes_ > kMostKeptBytes) {
    code_.clear();
    code_bytes_ = 0;
  }
  reaper_runs_ = false;
}

ForkSafeCompilerPool::~ForkSafeCompilerPool() {
  if (process_ == getpid()) delete pool_;
}

CompilerPool* ForkSafeCompilerPool::operator->() {
  const std::scoped_lock lock(mutex_);
  if (process_ != getpid()) pool_ = new CompilerPool(path_, timeout_seconds_);
  process_ = getpid();
  return pool_;
}

}  // namespace upflow::cpu
