#pragma once

#include <bit>
#include <complex>
#include <cstdint>
#include <numbers>
#include <vector>

namespace tenslet::detail::fourier {

/// The powers of `exp(-2 pi i / n)`, in extended precision. Each is the product of entries of two short tables, over
/// the first eighth of the circle alone, so that its symmetries and its zeros are exact.
class UnitRoots {
 public:
  explicit UnitRoots(std::int64_t n)
      : n_(static_cast<std::uint64_t>(n)), fine_bits_(static_cast<unsigned>(std::bit_width(n_)) / 2) {
    const auto at = [&](std::uint64_t step) {
      return std::polar(1.0L, std::numbers::pi_v<long double> / 4 * step / n_);
    };
    const std::uint64_t fine_count = std::uint64_t{1} << fine_bits_;
    for (std::uint64_t step = 0; step < fine_count; ++step) fine_.push_back(at(step));
    for (std::uint64_t step = 0; step <= n_; step += fine_count) coarse_.push_back(at(step));
  }

  /// `power` is from 0 to `n`.
  template <class T>
  std::complex<T> at(std::int64_t power) const {
    // An eighth of the circle is `n` steps.
    std::uint64_t step = 8 * static_cast<std::uint64_t>(power);
    const auto reflect = [&](std::uint64_t mirror) {
      const bool beyond = step > mirror;
      if (beyond) step = 2 * mirror - step;
      return beyond;
    };
    const bool lower = reflect(4 * n_);
    const bool left = reflect(2 * n_);
    const bool steep = reflect(n_);
    const std::complex<long double> root = coarse_[step >> fine_bits_] * fine_[step & (fine_.size() - 1)];
    const auto cosine = static_cast<T>(steep ? root.imag() : root.real());
    const auto sine = static_cast<T>(steep ? root.real() : root.imag());
    return {left ? -cosine : cosine, lower ? sine : -sine};
  }

 private:
  std::uint64_t n_;
  unsigned fine_bits_;
  std::vector<std::complex<long double>> fine_;
  std::vector<std::complex<long double>> coarse_;
};

}  // namespace tenslet::detail::fourier
