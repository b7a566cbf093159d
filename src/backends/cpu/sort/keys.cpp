#include "backends/cpu/sort/keys.h"

#include <array>
#include <atomic>

#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/keys.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

template <class Map, class Bits = typename Map::Bits, class Key = typename Map::Key>
bool encode_row(const Map map, Key* HWY_RESTRICT keys, const Bits* HWY_RESTRICT elements, std::int64_t count) {
  Bits lost = 0;
  const auto encode = [&](std::int64_t index) HWY_ATTR {
    keys[index] = map.key_of(elements[index]);
    if (Map::is_float) lost |= static_cast<Bits>(map.bits_of(keys[index]) ^ elements[index]);
  };
  constexpr std::int64_t block = 1024 / sizeof(Bits);
  std::int64_t start = 0;
  for (; start + block <= count; start += block) {
    for (std::int64_t bytes = 0; bytes < 1024; bytes += 64) prefetch(elements + start, stream_lead_bytes + bytes);
#pragma GCC unroll 1
    for (std::int64_t index = 0; index < block; ++index) encode(start + index);
  }
  for (; start < count; ++start) encode(start);
  return lost == 0;
}

template <class Map, class Bits = typename Map::Bits, class Key = typename Map::Key>
void decode_row(const Map map, Bits* elements, const Key* keys, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) elements[index] = map.bits_of(keys[index]);
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

/// Overwrites the run of zeros, or of NaNs, in a sorted line with those of the original.
template <bool of_nans, class Map, class Bits>
void restore_run(const Map map, Bits* sorted, const Bits* original, const Lines lines) {
  const auto key = map.key_of(of_nans ? map.nan() : 0);
  const std::int64_t step = lines.step();
  const auto count_while = [&](auto holds) {
    std::int64_t count = 0;
    for (std::int64_t end = lines.length; count < end;) {
      const std::int64_t middle = count + (end - count) / 2;
      const bool is_in = holds(map.key_of(sorted[middle * step]));
      count = is_in ? middle + 1 : count;
      end = is_in ? end : middle;
    }
    return count;
  };
  std::int64_t next = count_while([&](auto other) { return other < key; });
  const std::int64_t end = count_while([&](auto other) { return other <= key; });
  // Branchless compaction: every element is written, and one that does not belong is overwritten by the next.
  for (std::int64_t index = 0; next < end && index < lines.length; ++index) {
    const Bits element = original[index * step];
    sorted[next * step] = element;
    next += of_nans ? map.is_nan(element) : map.is_zero(element);
  }
}

}  // namespace

bool encode_keys(const Ordering& ordering, void* keys, const std::byte* elements, std::int64_t count,
                 const KernelContext& context) {
  std::atomic<bool> is_lossless = true;
  context.parallel_for(count, pass_grain, [&](std::int64_t begin, std::int64_t end) {
    visit_key_map(ordering.dtype, [&]<class Map>() {
      static constexpr auto rows = TENSLET_PER_TARGET(encode_row<Map>);
      if (!rows[target_index()](Map(ordering.dtype, ordering.descending), static_cast<typename Map::Key*>(keys) + begin,
                                reinterpret_cast<const typename Map::Bits*>(elements) + begin, end - begin)) {
        is_lossless.store(false, std::memory_order_relaxed);
      }
    });
  });
  return is_lossless;
}

void decode_keys(const Ordering& ordering, std::byte* elements, const void* keys, std::int64_t count,
                 const KernelContext& context) {
  context.parallel_for(count, pass_grain, [&](std::int64_t begin, std::int64_t end) {
    visit_key_map(ordering.dtype, [&]<class Map>() {
      static constexpr auto rows = TENSLET_PER_TARGET(decode_row<Map>);
      rows[target_index()](Map(ordering.dtype, ordering.descending),
                           reinterpret_cast<typename Map::Bits*>(elements) + begin,
                           static_cast<const typename Map::Key*>(keys) + begin, end - begin);
    });
  });
}

void restore_lost_bits(const Ordering& ordering, std::byte* sorted, const std::byte* original, const Lines& lines,
                       const KernelContext& context) {
  visit_key_map(ordering.dtype, [&]<class Map>() {
    if constexpr (Map::is_float) {
      using Bits = typename Map::Bits;
      const Map map(ordering.dtype, ordering.descending);
      for_each_line(lines, context, [&](std::int64_t line) {
        Bits* const to = reinterpret_cast<Bits*>(sorted) + lines.start(line);
        const Bits* const from = reinterpret_cast<const Bits*>(original) + lines.start(line);
        restore_run<false>(map, to, from, lines);
        restore_run<true>(map, to, from, lines);
      });
    }
  });
}

}  // namespace tenslet::detail
#endif
