#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenslet::cli {

/// A streaming polyphase resampler for one channel, with a windowed-sinc filter. It passes what lies below 90% of the
/// lower Nyquist frequency, and removes what lies above that Nyquist frequency. It adds no delay.
class Resampler {
 public:
  Resampler(std::int64_t from_rate, std::int64_t to_rate);

  /// Takes the next input samples, and returns the output samples that can now be computed.
  std::vector<float> add(std::span<const float> samples);
  /// Returns the remaining output, as if silence followed.
  std::vector<float> finish();

 private:
  const std::vector<float>& weights(std::int64_t phase);

  std::int64_t from_rate_;
  std::int64_t to_rate_;
  /// As a fraction of the input's Nyquist frequency.
  double cutoff_;
  /// The filter's half-width, in input samples.
  std::int64_t reach_;
  /// The filter taps for each phase (an output sample's position between two input samples), computed on first use.
  std::vector<std::vector<float>> weights_;
  /// The buffered input, starting at the first sample that the next output needs.
  std::vector<float> pending_;
  /// The next output's offset from an input sample, in units of 1 / `to_rate_` of the input's spacing.
  std::int64_t remainder_ = 0;
};

}  // namespace tenslet::cli
