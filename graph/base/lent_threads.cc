#include "graph/base/lent_threads.h"

#include <utility>
#include <vector>

namespace upflow {
namespace {

thread_local const LentThreads* current = nullptr;

}  // namespace

LentThreads::LentThreads(Loop loop) : loop_(std::move(loop)), outer_(std::exchange(current, this)) {}
LentThreads::~LentThreads() { current = outer_; }

Status LentThreads::ForEach(int64_t count, const std::function<Status(int64_t)>& body) {
  if (current == nullptr || count < 2) {
    for (int64_t index = 0; index < count; ++index) UF_RETURN_IF_ERROR(body(index));
    return Ok();
  }
  std::vector<Status> statuses(count);
  current->loop_(count, [&](int64_t index) { statuses[index] = Guarded([&] { return body(index); }); });
  for (const Status& status : statuses) UF_RETURN_IF_ERROR(status);
  return Ok();
}

}  // namespace upflow
