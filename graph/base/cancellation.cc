#include "graph/base/cancellation.h"

#include <utility>

namespace upflow {
namespace {

thread_local Cancellation* current = nullptr;

}  // namespace

Cancellation::Cancellation(std::function<bool()> is_asked)
    : is_asked_(std::move(is_asked)), outer_(std::exchange(current, this)) {}
Cancellation::~Cancellation() { current = outer_; }

Status Cancellation::Check() {
  Cancellation* const load = current;
  if (load == nullptr || !load->is_asked_) return Ok();
  if (!load->is_cancelled_) {
    const Cancellation own_work(nullptr);  // What the callback itself builds is no part of the load.
    load->is_cancelled_ = load->is_asked_();
  }
  return load->is_cancelled_ ? Cancelled("the load was cancelled") : Ok();
}

}  // namespace upflow
