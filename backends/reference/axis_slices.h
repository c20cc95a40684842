#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/reference/elements.h"
#include "backends/reference/stop.h"

namespace upflow::reference {

// A tensor's elements in groups that differ only along some axes: the rows of a softmax, say, or the terms of each sum.
// The slices are in row-major order, and so are the elements of each.
class AxisSlices {
 public:
  AxisSlices(ExtentsView dims, std::span<const int64_t> axes);
  // Along the axes from `begin` up to `end`.
  AxisSlices(ExtentsView dims, size_t begin, size_t end);

  int64_t count() const { return std::ssize(starts_); }
  int64_t length() const { return std::ssize(steps_); }
  int64_t Offset(int64_t slice, int64_t position) const { return starts_[slice] + steps_[position]; }

  template <class T>
  Scratch<T> Read(int64_t slice, const Scratch<T>& tensor) const {
    CountWork(length());
    Scratch<T> values(length());
    for (int64_t i = 0; i < length(); ++i) values[i] = tensor[Offset(slice, i)];
    return values;
  }

  // Calls rewrite(values) on each slice of `tensor`, in order.
  template <class T, class Rewrite>
  void RewriteEach(Scratch<T>& tensor, const Rewrite& rewrite) const {
    for (int64_t slice = 0; slice < count(); ++slice) {
      Scratch<T> values = Read(slice, tensor);
      rewrite(values);
      for (int64_t i = 0; i < length(); ++i) tensor[Offset(slice, i)] = values[i];
    }
  }

 private:
  Ints starts_;
  Ints steps_;
};

}  // namespace upflow::reference
