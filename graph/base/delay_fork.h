#pragma once

namespace upflow {

// Makes a fork() on another thread wait, for a few seconds at most. For brief work on what the whole process shares,
// which a child could neither finish nor do without. Each initialisation of a function's static variable is such work.
class DelayFork {
 public:
  DelayFork() { Begin(); }
  ~DelayFork() { End(); }
  DelayFork(const DelayFork&) = delete;
  DelayFork& operator=(const DelayFork&) = delete;

  static void Begin();
  static void End();
};

}  // namespace upflow
