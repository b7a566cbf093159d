#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenslet::cli {

/// Changes the sample rate of one channel, piece by piece, with a windowed sinc. It keeps what lies below 90% of the
/// lower Nyquist frequency, and removes what lies above that frequency. The sound is not delayed.
class Resampler {
 public:
  Resampler(std::int64_t from_rate, std::int64_t to_rate);

  /// Takes the next samples, and gives the new ones that they settle.
  std::vector<float> add(std::span<const float> samples);
  /// Gives the rest, as if silence followed.
  std::vector<float> finish();

 private:
  const std::vector<float>& weights(std::int64_t phase);

  std::int64_t from_rate_;
  std::int64_t to_rate_;
  /// As a fraction of the old Nyquist frequency.
  double cutoff_;
  /// How many old samples count on each side of a new one.
  std::int64_t reach_;
  /// For each place that a new sample may have between two old ones; filled when first needed.
  std::vector<std::vector<float>> weights_;
  /// The old samples, from the first that the next new one needs.
  std::vector<float> pending_;
  /// How far the next new sample lies past an old one, in steps of 1 / `to_rate_` of their spacing.
  std::int64_t remainder_ = 0;
};

}  // namespace tenslet::cli
