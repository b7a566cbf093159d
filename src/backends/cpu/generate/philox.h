#pragma once

#include <array>
#include <cstdint>

#include "tenslet/op_attributes.h"

// The counter-based generator behind every random op. A seed and a draw's number come in, and a stream of 32-bit words
// goes out, in blocks of four. Element `i` of a result depends on those two and on `i` alone, so any thread, SIMD
// target or device can compute any part of it and get the same bits. The rest of this folder fills tensors from that
// stream.

namespace tenslet::detail {

using PhiloxBlock = std::array<std::uint32_t, 4>;

inline constexpr std::uint32_t philox_rounds = 10;
inline constexpr std::array<std::uint32_t, 2> philox_factors{0xD2511F53, 0xCD9E8D57};
inline constexpr std::array<std::uint32_t, 2> philox_key_steps{0x9E3779B9, 0xBB67AE85};

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), keyed by the seed, with the block and the draw as its counter.
[[gnu::always_inline]] inline PhiloxBlock philox(std::uint64_t seed, std::uint64_t draw, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32U); };
  PhiloxBlock words{low(block), high(block), low(draw), high(draw)};
#pragma GCC unroll 10
  for (std::uint32_t round = 0; round < philox_rounds; ++round) {
    const std::uint64_t first = std::uint64_t{philox_factors[0]} * words[0];
    const std::uint64_t second = std::uint64_t{philox_factors[1]} * words[2];
    words = {high(second) ^ words[1] ^ (low(seed) + round * philox_key_steps[0]), low(second),
             high(first) ^ words[3] ^ (high(seed) + round * philox_key_steps[1]), low(first)};
  }
  return words;
}

/// How many words of the stream make one `T`.
template <class T>
inline constexpr std::int64_t words_in = sizeof(T) / 4;

/// A multiple of 2^-24 or 2^-53 in `[0, 1)`.
template <class T>
inline T unit_interval(const std::uint32_t* words) {
  if constexpr (sizeof(T) == 4) {
    return static_cast<float>(static_cast<std::int32_t>(words[0] >> 8U)) * 0x1p-24F;
  } else {
    return static_cast<double>(static_cast<std::int64_t>((std::uint64_t{words[0]} << 21U) | (words[1] >> 11U))) *
           0x1p-53;
  }
}

/// An integer from 0 to `largest`. It is scaled down from 128 random bits, so no value is favoured by more than 2^-64.
inline std::uint64_t bounded(const std::uint32_t* words, std::uint64_t largest) {
  __extension__ using Wide = unsigned __int128;
  const Wide range = Wide{largest} + 1;
  const std::uint64_t high = (std::uint64_t{words[0]} << 32U) | words[1];
  const std::uint64_t low = (std::uint64_t{words[2]} << 32U) | words[3];
  return static_cast<std::uint64_t>((high * range + ((low * range) >> 64U)) >> 64U);
}

/// Maps `[0, 1)` to a uniform draw's range, so that it stays inside even after rounding to the draw's dtype.
class UniformRange {
 public:
  explicit UniformRange(const RandomAttributes& attributes);

  template <class T>
  T operator()(T unit) const {
    const T value = static_cast<T>(low_) + unit * static_cast<T>(width_);
    const T above = value > static_cast<T>(least_) ? value : static_cast<T>(least_);
    return above < static_cast<T>(greatest_) ? above : static_cast<T>(greatest_);
  }

 private:
  double low_;
  double width_;
  /// The first and last values of the dtype in the range.
  double least_;
  double greatest_;
};

}  // namespace tenslet::detail
