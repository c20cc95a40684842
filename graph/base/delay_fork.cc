#include "graph/base/delay_fork.h"

#include <pthread.h>

#include <ctime>

namespace upflow {
namespace {

// The work may itself be waiting for a lock of the thread that forks.
constexpr time_t kPatienceSeconds = 5;

// It prefers readers, so delays can nest.
pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
thread_local bool holds_off_work = false;
thread_local int delays = 0;

void BeforeFork() {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += kPatienceSeconds;
  holds_off_work = delays == 0 && pthread_rwlock_timedwrlock(&lock, &deadline) == 0;
}

void InParent() {
  if (holds_off_work) pthread_rwlock_unlock(&lock);
  holds_off_work = false;
}

void InChild() {
  pthread_rwlock_init(&lock, nullptr);
  holds_off_work = false;
  if (delays > 0) pthread_rwlock_rdlock(&lock);
}

[[maybe_unused]] const int kRegistered = pthread_atfork(BeforeFork, InParent, InChild);

}  // namespace

void DelayFork::Begin() {
  // Other handlers of this thread's fork may call us.
  if (delays++ == 0 && !holds_off_work) pthread_rwlock_rdlock(&lock);
}

void DelayFork::End() {
  if (--delays == 0 && !holds_off_work) pthread_rwlock_unlock(&lock);
}

}  // namespace upflow
