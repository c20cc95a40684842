#include "scheduler/queue/seating.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>

namespace upflow {
namespace {

constexpr uint32_t kSeatsInWord = 64;

}  // namespace

// A bit for each seat. The helper that clears one may not be the one that was called for it, so nothing but this word
// orders its look at the seat after the offer.
struct alignas(kFalseSharingBytes) Seating::Vacancies {
  std::atomic<uint64_t> bits;
};

Seating::Seating(uint32_t size, NumaNodes nodes)
    : node_of_this_thread_(std::move(nodes.node_of_this_thread)),
      starts_{0},
      words_per_node_((size + kSeatsInWord - 1) / kSeatsInWord),
      vacancies_(nodes.cpu_counts.size() * words_per_node_) {
  const uint32_t total = std::reduce(nodes.cpu_counts.begin(), nodes.cpu_counts.end());
  uint32_t so_far = 0;
  for (const uint32_t count : nodes.cpu_counts) {
    so_far += count;
    starts_.push_back((size * so_far + total - 1) / total);
  }
}

Seating::~Seating() = default;

uint32_t Seating::NodeAt(uint32_t place) const {
  return std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
}

std::pair<uint32_t, uint32_t> Seating::StretchAround(uint32_t place) const {
  const uint32_t node = NodeAt(place);
  return {starts_[node], starts_[node + 1]};
}

void Seating::PostVacancy(uint32_t seat, uint32_t place) {
  std::atomic<uint64_t>& bits = vacancies_[NodeAt(place) * words_per_node_ + seat / kSeatsInWord].bits;
  bits.fetch_or(uint64_t{1} << seat % kSeatsInWord, std::memory_order_release);
}

uint32_t Seating::TakeVacancy() {
  const size_t own = size_t{node_of_this_thread_()} * words_per_node_;
  while (true) {
    for (size_t step = 0; step < vacancies_.size(); ++step) {
      const size_t word = (own + step) % vacancies_.size();
      std::atomic<uint64_t>& bits = vacancies_[word].bits;
      for (uint64_t seen = bits.load(std::memory_order_relaxed); seen != 0;) {
        if (bits.compare_exchange_weak(seen, seen & (seen - 1), std::memory_order_acquire, std::memory_order_relaxed)) {
          return word % words_per_node_ * kSeatsInWord + std::countr_zero(seen);
        }
      }
    }
    sched_yield();
  }
}

}  // namespace upflow
