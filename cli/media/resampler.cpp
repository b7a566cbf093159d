#include "media/resampler.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tenslet::cli {
namespace {

/// With this many on each side, a Blackman window's transition band lies within 4.3% of the cutoff.
constexpr double zero_crossings = 64;
constexpr double rolloff = 0.95;

/// The usual rates need at most 640 phases. For rates that need more than this, the phase is rounded.
constexpr std::int64_t most_phases = 4096;

}  // namespace

Resampler::Resampler(std::int64_t from_rate, std::int64_t to_rate)
    : from_rate_(from_rate / std::gcd(from_rate, to_rate)),
      to_rate_(to_rate / std::gcd(from_rate, to_rate)),
      cutoff_(rolloff * std::min(1.0, static_cast<double>(to_rate) / static_cast<double>(from_rate))),
      reach_(std::llround(std::ceil(zero_crossings / cutoff_))),
      weights_(static_cast<std::size_t>(std::min(to_rate_, most_phases))),
      pending_(static_cast<std::size_t>(reach_ - 1)) {}

const std::vector<float>& Resampler::weights(std::int64_t phase) {
  std::vector<float>& row = weights_[static_cast<std::size_t>(phase)];
  const double place =
      static_cast<double>(reach_ - 1) + static_cast<double>(phase) / static_cast<double>(weights_.size());
  while (std::ssize(row) < 2 * reach_) {
    const double distance = std::numbers::pi * (static_cast<double>(row.size()) - place);
    const double angle = distance / static_cast<double>(reach_);
    const double window = 0.42 + 0.5 * std::cos(angle) + 0.08 * std::cos(2 * angle);
    row.push_back(static_cast<float>(window * (distance == 0 ? cutoff_ : std::sin(cutoff_ * distance) / distance)));
  }
  return row;
}

std::vector<float> Resampler::add(std::span<const float> samples) {
  pending_.insert(pending_.end(), samples.begin(), samples.end());
  std::vector<float> settled;
  std::int64_t first = 0;
  while (first + 2 * reach_ <= std::ssize(pending_)) {
    const std::vector<float>& row = weights(remainder_ * std::ssize(weights_) / to_rate_);
    settled.push_back(std::transform_reduce(row.begin(), row.end(), pending_.begin() + first, 0.F));
    first += (remainder_ + from_rate_) / to_rate_;
    remainder_ = (remainder_ + from_rate_) % to_rate_;
  }
  pending_.erase(pending_.begin(), pending_.begin() + first);
  return settled;
}

std::vector<float> Resampler::finish() { return add(std::vector<float>(static_cast<std::size_t>(reach_))); }

}  // namespace tenslet::cli
