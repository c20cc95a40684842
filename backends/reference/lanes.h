#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/reference/elements.h"
#include "backends/reference/stop.h"

namespace upflow::reference {

// A tensor's elements in groups that differ only along some axes: the rows of a softmax, say, or the terms of each sum.
// Lanes are in row-major order, and so are the elements of each.
class Lanes {
 public:
  Lanes(ExtentsView dims, std::span<const int64_t> axes);
  // Along the axes from `begin` up to `end`.
  Lanes(ExtentsView dims, size_t begin, size_t end);

  int64_t count() const { return std::ssize(starts_); }
  int64_t length() const { return std::ssize(steps_); }
  int64_t Offset(int64_t lane, int64_t position) const { return starts_[lane] + steps_[position]; }

  template <class T>
  Scratch<T> Read(int64_t lane, const Scratch<T>& tensor) const {
    CountWork(length());
    Scratch<T> values(length());
    for (int64_t i = 0; i < length(); ++i) values[i] = tensor[Offset(lane, i)];
    return values;
  }

  // Calls rewrite(values) on each lane of `tensor`, in order.
  template <class T, class Rewrite>
  void RewriteEach(Scratch<T>& tensor, const Rewrite& rewrite) const {
    for (int64_t lane = 0; lane < count(); ++lane) {
      Scratch<T> values = Read(lane, tensor);
      rewrite(values);
      for (int64_t i = 0; i < length(); ++i) tensor[Offset(lane, i)] = values[i];
    }
  }

 private:
  Ints starts_;
  Ints steps_;
};

}  // namespace upflow::reference
