// Philox vectorised: each 64-bit lane computes one block of the stream that philox.h defines.

#if defined(TENSLET_CPU_GENERATE_PHILOX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_GENERATE_PHILOX_INL_H
#undef TENSLET_CPU_GENERATE_PHILOX_INL_H
#else
#define TENSLET_CPU_GENERATE_PHILOX_INL_H
#endif

#include "backends/cpu/generate/philox.h"
#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// Writes blocks of the stream from block `first` on: `count` of them, rounded up to a multiple of at most 16.
HWY_INLINE void fill_philox(void* blocks, std::uint64_t seed, std::uint64_t draw, std::int64_t first,
                            std::int64_t count) {
  // Each word is the low half of a 64-bit lane, whose high half is never read.
  const hn::ScalableTag<std::uint64_t> d;
  const hn::Repartition<std::uint32_t, decltype(d)> halves;
  using V = hn::Vec<decltype(d)>;
  constexpr std::int64_t lanes = lanes_of<decltype(d)>;
  const auto times = [&](V word, std::uint32_t factor)
                         HWY_ATTR { return hn::MulEven(hn::BitCast(halves, word), hn::Set(halves, factor)); };
  const auto joined = [&](V low, V high)
                          HWY_ATTR { return hn::Or(hn::And(low, hn::Set(d, UINT32_MAX)), hn::ShiftLeft<32>(high)); };
  for (std::int64_t block = 0; block < count; block += 2 * lanes) {
    // Two chains hide the latency of the multiplications.
    V words[2][4];
    for (int chain = 0; chain < 2; ++chain) {
      words[chain][0] = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<std::uint64_t>(first + block + chain * lanes)));
      words[chain][1] = hn::ShiftRight<32>(words[chain][0]);
      words[chain][2] = hn::Set(d, draw);
      words[chain][3] = hn::Set(d, draw >> 32U);
    }
#pragma GCC unroll 10
    for (std::uint64_t round = 0; round < philox_rounds; ++round) {
#pragma GCC unroll 2
      for (V* const word : words) {
        const V low = times(word[0], philox_factors[0]);
        const V high = times(word[2], philox_factors[1]);
        word[0] = hn::Xor(hn::ShiftRight<32>(high), hn::Xor(word[1], hn::Set(d, seed + round * philox_key_steps[0])));
        word[1] = high;
        word[2] =
            hn::Xor(hn::ShiftRight<32>(low), hn::Xor(word[3], hn::Set(d, (seed >> 32U) + round * philox_key_steps[1])));
        word[3] = low;
      }
    }
    auto* to = static_cast<std::uint64_t*>(blocks) + 2 * block;
    for (const V* const word : words)
      hn::StoreInterleaved2(joined(word[0], word[1]), joined(word[2], word[3]), d, std::exchange(to, to + 2 * lanes));
  }
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
