#pragma once

#include <cstdint>
#include <tuple>

namespace tenslet {

/// For the ops "fft" (complex to complex), "rfft" (real to half a spectrum) and "irfft" (half a spectrum to real). Each
/// computes `y[k] = scale * sum(x[j] * exp(-2 pi i j k / n))` along an axis, after cutting or zero-padding the input to
/// `n` elements, or to `n / 2 + 1` for "irfft".
struct FftAttributes {
  std::int64_t axis = -1;
  std::int64_t n = 1;
  /// The exponent's sign is positive.
  bool inverse = false;
  double scale = 1;

  auto fields() const { return std::tie(axis, n, inverse, scale); }
};

}  // namespace tenslet
