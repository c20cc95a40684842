#include "backends/reference/stop.h"

#include <stdexcept>

#include "backends/kit/stop.h"

namespace upflow::reference {

void CountWork(int64_t operations) {
  constexpr int64_t kBetweenQuestions = 1 << 16;
  thread_local int64_t since_question = 0;
  since_question += operations + 1;  // A loop over empty rows takes time too.
  if (since_question < kBetweenQuestions) return;
  since_question = 0;
  if (kit::ShouldStop()) throw std::runtime_error("the run has stopped");
}

}  // namespace upflow::reference
