#include "backends/cpu/native/fourier_plan.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <utility>

namespace upflow::cpu {
namespace {

using Sample = FourierPlan::Sample;
using Complex = std::complex<double>;

constexpr int kLargestRadix = 31;

Sample operator+(const Sample& a, const Sample& b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
Sample operator-(const Sample& a, const Sample& b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
Sample operator*(const Sample& a, double b) { return {a.real * b, a.imaginary * b}; }
Sample operator*(const Sample& a, const Complex& b) {
  return {a.real * b.real() - a.imaginary * b.imag(), a.real * b.imag() + a.imaginary * b.real()};
}
Sample TimesI(const Sample& a) { return {-a.imaginary, a.real}; }
Sample Conjugate(const Sample& a) { return {a.real, -a.imaginary}; }

// e^(-2 pi i part / whole), exact at the quarters.
Complex RootOfUnity(int64_t part, int64_t whole) {
  Complex root = std::polar(1.0, -std::numbers::pi / 2 * (4 * part % whole) / whole);
  for (int64_t quarter = 0; quarter < 4 * part / whole; ++quarter) root = {root.imag(), -root.real()};
  return root;
}

// Transforms `radix` elements in place. roots[k * step] is e^(-2 pi i k / radix).
[[gnu::always_inline]] inline void Butterfly(Sample* x, auto radix, const Complex* roots, int64_t step) {
  if (radix == 2) {
    x[1] = std::exchange(x[0], x[0] + x[1]) - x[1];
    return;
  }
  if (radix == 4) {
    const Sample sums[] = {x[0] + x[2], x[1] + x[3]};
    const Sample differences[] = {x[0] - x[2], TimesI(x[1] - x[3])};
    x[0] = sums[0] + sums[1];
    x[1] = differences[0] - differences[1];
    x[2] = sums[0] - sums[1];
    x[3] = differences[0] + differences[1];
    return;
  }
  // An odd radix: elements at opposite ends share their cosines and sines, and so do results.
  const Sample first = x[0];
  Sample sums[kLargestRadix / 2 + 1];
  Sample differences[kLargestRadix / 2 + 1];
  for (int j = 1; j <= radix / 2; ++j) {
    sums[j] = x[j] + x[radix - j];
    differences[j] = x[j] - x[radix - j];
    x[0] = x[0] + sums[j];
  }
  for (int k = 1; k <= radix / 2; ++k) {
    Sample even = first;
    Sample odd = {};
    for (int j = 1; j <= radix / 2; ++j) {
      const Complex& root = roots[j * k % radix * step];
      even = even + sums[j] * root.real();
      odd = odd + differences[j] * root.imag();
    }
    x[k] = even + TimesI(odd);
    x[radix - k] = even - TimesI(odd);
  }
}

// Turns `stride` interleaved signals into `radix` times as many shorter ones.
void Pass(auto radix, int64_t length, int64_t stride, const Complex* roots, const Sample* from, Sample* to) {
  const int64_t step = length / radix;
  for (int64_t first = 0; first < step; first += stride) {
    for (int64_t signal = 0; signal < stride; ++signal) {
      Sample x[kLargestRadix];
      for (int k = 0; k < radix; ++k) x[k] = from[first + signal + k * step];
      Butterfly(x, radix, roots, step);
      for (int k = 0; k < radix; ++k)
        to[first * radix + signal + k * stride] = k == 0 || first == 0 ? x[k] : x[k] * roots[first * k];
    }
  }
}

}  // namespace

FourierPlan::FourierPlan(int64_t length) : length_(length), roots_(length) {
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest == 1) {
    for (int64_t k = 0; k < length; ++k) roots_[k] = RootOfUnity(k, length);
    return;
  }
  padded_ = std::make_unique<FourierPlan>(std::bit_ceil<uint64_t>(2 * length - 1));
  const int64_t size = padded_->length_;
  CheckedVector<Sample> filter(room());
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
    roots_[k] = RootOfUnity(square, 2 * length);
    filter[k] = filter[(size - k) % size] = {Lanes{roots_[k].real()}, Lanes{-roots_[k].imag()}};
  }
  const Sample* spectrum = padded_->Forward(filter.data());
  filter_spectrum_.resize(size);
  for (int64_t k = 0; k < size; ++k)
    filter_spectrum_[k] = {spectrum[k].real[0] / size, spectrum[k].imaginary[0] / size};
}

Sample* FourierPlan::Forward(Sample* room) const {
  return padded_ != nullptr ? Bluestein(room) : Stockham(room, room + length_);
}

Sample* FourierPlan::Stockham(Sample* from, Sample* to) const {
  for (int64_t stride = 1; const int radix : radices_) {
    const auto pass = [&](auto known) { Pass(known, length_, stride, roots_.data(), from, to); };
    switch (radix) {
      case 2:
        pass(std::integral_constant<int, 2>());
        break;
      case 4:
        pass(std::integral_constant<int, 4>());
        break;
      case 5:
        pass(std::integral_constant<int, 5>());
        break;
      default:
        pass(radix);
    }
    stride *= radix;
    std::swap(from, to);
  }
  return from;
}

// A convolution with a chirp, by way of a longer transform. The inverse of that is its conjugate.
Sample* FourierPlan::Bluestein(Sample* room) const {
  const int64_t size = padded_->length_;
  for (int64_t k = 0; k < length_; ++k) room[k] = room[k] * roots_[k];
  std::fill(room + length_, room + size, Sample{});
  const Sample* spectrum = padded_->Forward(room);
  for (int64_t k = 0; k < size; ++k) room[k] = Conjugate(spectrum[k] * filter_spectrum_[k]);
  Sample* result = padded_->Forward(room);
  for (int64_t k = 0; k < length_; ++k) result[k] = Conjugate(result[k]) * roots_[k];
  return result;
}

}  // namespace upflow::cpu
