#pragma once

#include <complex>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/reference/scratch.h"

namespace upflow::reference {

using Complex = std::complex<double>;
using Signal = Scratch<Complex>;

// The discrete Fourier transform of one length, in O(n log n): by Stockham's algorithm if the length has only small
// prime factors, and otherwise by Bluestein's, as a convolution of a length that has.
class FourierTransform {
 public:
  explicit FourierTransform(size_t length);

  size_t length() const { return length_; }
  Signal Forward(Signal signal) const;
  // Divides by the length, so that it undoes Forward().
  Signal Inverse(Signal spectrum) const;

 private:
  Signal Stockham(Signal signal) const;

  size_t length_;
  std::vector<size_t> factors_;  // Of the length that Stockham() transforms,
  Signal roots_;                 // and that length's roots of unity.
  Signal chirp_;                 // Empty unless Bluestein's is needed.
  Signal filter_;                // The spectrum of the conjugate chirp.
};

// Keeps a kernel's latest transform, so that its roots are not computed again for each run.
class FourierCache {
 public:
  std::shared_ptr<const FourierTransform> Get(size_t length);

 private:
  std::mutex mutex_;
  std::shared_ptr<const FourierTransform> latest_;
};

}  // namespace upflow::reference
