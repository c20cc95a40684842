#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

#include "graph/base/checked_allocator.h"

namespace upflow::cpu {

// The discrete Fourier transform of one length, in float64, for as many signals at once as a vector has lanes.
// Stockham's algorithm takes lengths whose prime factors are small, and Bluestein's the others.
class FourierPlan {
 public:
  static constexpr int kSignals = 2;
  using Lanes = double __attribute__((vector_size(kSignals * sizeof(double))));
  // One element of each signal.
  struct Sample {
    Lanes real;
    Lanes imaginary;
  };

  explicit FourierPlan(int64_t length);

  int64_t length() const { return length_; }
  // How many Samples a transform works in.
  int64_t room() const { return 2 * (padded_ != nullptr ? padded_->length_ : length_); }
  // The signals lie at the start of the room. Gives where in it their spectra lie.
  Sample* Forward(Sample* room) const;

 private:
  using Complex = std::complex<double>;

  Sample* Stockham(Sample* from, Sample* to) const;
  Sample* Bluestein(Sample* room) const;

  int64_t length_;
  std::vector<int> radices_;
  CheckedVector<Complex> roots_;  // Of unity for Stockham, and the chirp for Bluestein.
  std::unique_ptr<FourierPlan> padded_;
  CheckedVector<Complex> filter_spectrum_;
};

}  // namespace upflow::cpu
