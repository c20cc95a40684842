#pragma once

#include <utility>

namespace upflow {

// Marks a thread that works for a run which has its turn. A run that a callback starts there must not wait for it to
// end.
class Turn {
 public:
  Turn() : was_taken_(std::exchange(is_taken_, true)) {}
  ~Turn() { is_taken_ = was_taken_; }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  static bool is_taken() { return is_taken_; }

 private:
  static inline thread_local bool is_taken_ = false;
  const bool was_taken_;
};

}  // namespace upflow
