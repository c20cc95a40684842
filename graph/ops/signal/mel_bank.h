#pragma once

#include <cmath>
#include <cstdint>

#include "graph/base/status.h"

namespace upflow::ops {

// The weights of MelWeightMatrix: one triangle for each band, with its corners on whole frequency bins.
struct MelBank {
  struct Triangle {
    double left, peak, right;

    double At(double bin) const {
      if (bin > left && bin < peak) return (bin - left) / (peak - left);
      if (bin > peak && bin < right) return (right - bin) / (right - peak);
      return bin == peak ? 1 : 0;
    }
  };

  double bands, dft_length, sample_rate, lowest, highest;

  Status Check() const {
    if (lowest >= 0 && lowest <= highest && highest <= sample_rate / 2) return Ok();
    return OutOfRange("the edges are {} and {} Hz, but must ascend within 0 to {}, half the sample rate", lowest,
                      highest, sample_rate / 2);
  }

  Triangle Band(int64_t band) const { return {Corner(band), Corner(band + 1), Corner(band + 2)}; }

 private:
  static double MelFromHertz(double hertz) { return 2595 * std::log10(1 + hertz / 700); }
  static double HertzFromMel(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

  double Corner(int64_t index) const {
    const double step = (MelFromHertz(highest) - MelFromHertz(lowest)) / (bands + 2);
    return std::floor((dft_length + 1) * HertzFromMel(MelFromHertz(lowest) + index * step) / sample_rate);
  }
};

}  // namespace upflow::ops
