#include "backends/reference/fourier.h"

#include <bit>
#include <cstdint>
#include <numbers>
#include <utility>

#include "backends/reference/stop.h"

namespace upflow::reference {
namespace {

// A pass costs its factor for each element. Near this one, Bluestein's longer transforms become cheaper.
constexpr size_t kLargestFactor = 61;
// A longer transform is megabytes, which no memory limit would count between runs.
constexpr size_t kLongestKept = size_t{1} << 16;

// Exact at the quarter turns.
Complex RootOfUnity(size_t power, size_t order) {
  constexpr Complex kQuarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  if (power * 4 % order == 0) return kQuarters[power * 4 / order];
  return std::polar(1.0, -2 * std::numbers::pi * power / order);
}

}  // namespace

FourierTransform::FourierTransform(size_t length) : length_(length) {
  size_t rest = length;
  for (size_t factor = 2; factor <= kLargestFactor; ++factor) {
    for (; rest % factor == 0; rest /= factor) factors_.push_back(factor);
  }
  const size_t padded = rest == 1 ? length : std::bit_ceil(2 * length - 1);
  roots_.resize(padded);
  for (size_t power = 0; power < padded; ++power) roots_[power] = RootOfUnity(power, padded);
  if (rest == 1) return;

  factors_.assign(std::countr_zero(padded), 2);
  chirp_.resize(length);
  filter_.resize(padded);
  // The square is kept below the period, where its angle is exact.
  for (size_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
    chirp_[k] = RootOfUnity(square, 2 * length);
    filter_[k] = filter_[(padded - k) % padded] = std::conj(chirp_[k]);
  }
  filter_ = Stockham(std::move(filter_));
}

// Each pass splits `count` interleaved signals into `factor` times as many shorter ones.
Signal FourierTransform::Stockham(Signal signal) const {
  const size_t size = roots_.size();
  Signal next(size);
  size_t count = 1;
  for (const size_t factor : factors_) {
    CountWork(static_cast<int64_t>(size * factor));
    const size_t part = size / factor;
    for (size_t first = 0; first < part; first += count) {
      for (size_t k = 0; k < factor; ++k) {
        const Complex twiddle = roots_[first * k];
        for (size_t at = 0; at < count; ++at) {
          Complex sum = signal[first + at];
          for (size_t term = 1, power = 0; term < factor; ++term) {
            power += k * part;
            if (power >= size) power -= size;
            sum += signal[first + at + term * part] * roots_[power];
          }
          next[first * factor + k * count + at] = sum * twiddle;
        }
      }
    }
    signal.swap(next);
    count *= factor;
  }
  return signal;
}

Signal FourierTransform::Forward(Signal signal) const {
  if (chirp_.empty()) return Stockham(std::move(signal));
  for (size_t k = 0; k < length_; ++k) signal[k] *= chirp_[k];
  signal.resize(filter_.size());
  signal = Stockham(std::move(signal));
  // Conjugates on both sides make the second transform an inverse one.
  for (size_t k = 0; k < signal.size(); ++k) signal[k] = std::conj(signal[k] * filter_[k]);
  signal = Stockham(std::move(signal));
  signal.resize(length_);
  for (size_t k = 0; k < length_; ++k)
    signal[k] = std::conj(signal[k]) * chirp_[k] / static_cast<double>(filter_.size());
  return signal;
}

Signal FourierTransform::Inverse(Signal spectrum) const {
  for (Complex& value : spectrum) value = std::conj(value);
  Signal signal = Forward(std::move(spectrum));
  for (Complex& value : signal) value = std::conj(value) / static_cast<double>(length_);
  return signal;
}

// Never waits for the lock, which in the child of a fork may have no owner left.
std::shared_ptr<const FourierTransform> FourierCache::Get(size_t length) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || length > kLongestKept) return std::make_shared<const FourierTransform>(length);
  if (latest_ == nullptr || latest_->length() != length) latest_ = std::make_shared<const FourierTransform>(length);
  return latest_;
}

}  // namespace upflow::reference
