// Sorting networks: in registers for the keys of one line, and in memory for many short lines at once.

#if defined(TENSLET_CPU_SORT_NETWORK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_SORT_NETWORK_INL_H
#undef TENSLET_CPU_SORT_NETWORK_INL_H
#else
#define TENSLET_CPU_SORT_NETWORK_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// Calls `compare(lower, upper)` for each comparator of Batcher's merge exchange, which sorts `count` items.
template <class Compare>
constexpr void for_each_comparator(std::int64_t count, Compare compare) {
  const auto top = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)) / 2);
  for (std::int64_t bit = top; bit > 0; bit /= 2) {
    for (std::int64_t reach = 2 * top; reach > bit; reach /= 2) {
      const bool is_first = reach == 2 * top;
      const std::int64_t distance = is_first ? bit : reach - bit;
      for (std::int64_t group = is_first ? 0 : bit; group + distance < count; group += 2 * bit) {
        for (std::int64_t lower = group; lower < group + bit && lower + distance < count; ++lower)
          compare(lower, lower + distance);
      }
    }
  }
}

template <std::int64_t count>
inline constexpr auto comparators = [] {
  constexpr std::size_t size = [] {
    std::size_t total = 0;
    for_each_comparator(count, [&](std::int64_t /*lower*/, std::int64_t /*upper*/) { ++total; });
    return total;
  }();
  std::array<std::array<std::int64_t, 2>, size> pairs{};
  std::size_t next = 0;
  for_each_comparator(count, [&](std::int64_t lower, std::int64_t upper) { pairs[next++] = {lower, upper}; });
  return pairs;
}();

/// Leaves the lesser of each pair of lanes in `lower`, and the greater in `upper`.
template <class V>
HWY_INLINE void order(V& lower, V& upper) {
  const V least = hn::Min(lower, upper);
  // AVX-512 has one port for minima and maxima but two for logic, and narrower targets have no 64-bit maximum.
  constexpr bool by_logic = HWY_TARGET == HWY_AVX3 || sizeof(hn::TFromV<V>) == 8;
  upper = by_logic ? hn::Xor(hn::Xor(lower, upper), least) : hn::Max(lower, upper);
  lower = least;
}

template <class D, int bits>
inline constexpr auto partner_lanes = [] {
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> partners{};
  for (std::size_t lane = 0; lane < partners.size(); ++lane) partners[lane] = static_cast<int>(lane) ^ bits;
  return partners;
}();

/// Gives each lane the value of the lane whose number differs from its own in `bits`.
template <int bits, class D>
HWY_INLINE hn::Vec<D> swap_lanes(D d, hn::Vec<D> value) {
  return hn::TableLookupLanes(value, hn::SetTableIndices(d, partner_lanes<D, bits>.data()));
}

template <class D>
HWY_INLINE hn::Vec<D> lane_numbers(D d) {
  return hn::LoadU(d, partner_lanes<D, 0>.data());
}

/// Takes `set` in the lanes whose number has `bit`, and `clear` in the others.
template <int bit, class D>
HWY_INLINE hn::Vec<D> by_lane(D d, hn::Vec<D> set, hn::Vec<D> clear) {
  if constexpr (HWY_TARGET != HWY_AVX3 && bit == 1) {
    return hn::OddEven(set, clear);
  } else if constexpr (HWY_TARGET != HWY_AVX3 && 2 * bit == lanes_of<D>) {
    return hn::ConcatUpperLower(d, set, clear);
  } else {
    return hn::IfThenElse(hn::TestBit(lane_numbers(d), hn::Set(d, bit)), set, clear);
  }
}

/// The steps of a bitonic merge that compare lanes `distance` apart or closer.
template <int distance, class D>
HWY_INLINE hn::Vec<D> order_lanes(D d, hn::Vec<D> value) {
  if constexpr (distance == 0) {
    return value;
  } else {
    hn::Vec<D> other = swap_lanes<distance>(d, value);
    order(value, other);
    return order_lanes<distance / 2>(d, by_lane<distance>(d, other, value));
  }
}

/// Bitonic merges of sorted runs of `width` lanes, in pairs, until one run is left. The vectors are a matrix whose runs
/// are in column-major order, so most steps compare whole vectors and need no shuffle.
template <int width, int height, class D>
HWY_INLINE void merge_lanes(D d, hn::Vec<D>* rows) {
  if constexpr (width < lanes_of<D>) {
#pragma GCC unroll 8
    for (int row = 0; row < height / 2; ++row) {
      hn::Vec<D> lower = rows[row];
      hn::Vec<D> upper = swap_lanes<2 * width - 1>(d, rows[height - 1 - row]);
      order(lower, upper);
      rows[row] = order_lanes<width / 2>(d, by_lane<width>(d, upper, lower));
      rows[height - 1 - row] = order_lanes<width / 2>(d, swap_lanes<2 * width - 1>(d, by_lane<width>(d, lower, upper)));
    }
#pragma GCC unroll 4
    for (int distance = height / 2; distance > 0; distance /= 2) {
#pragma GCC unroll 16
      for (int row = 0; row < height; ++row) {
        if ((row & distance) == 0) order(rows[row], rows[row + distance]);
      }
    }
    merge_lanes<2 * width, height>(d, rows);
  }
}

/// Transposes the sorted keys from column-major order to row-major, the order of memory.
template <int height, class D>
HWY_INLINE void unzip_lanes(D d, hn::Vec<D>* rows) {
#pragma GCC unroll 4
  for (std::int64_t width = 1; width < lanes_of<D>; width *= 2) {
    hn::Vec<D> next[height];
#pragma GCC unroll 8
    for (int pair = 0; pair < height / 2; ++pair) {
      next[pair] = hn::ConcatEven(d, rows[2 * pair + 1], rows[2 * pair]);
      next[pair + height / 2] = hn::ConcatOdd(d, rows[2 * pair + 1], rows[2 * pair]);
    }
#pragma GCC unroll 16
    for (int row = 0; row < height; ++row) rows[row] = next[row];
  }
}

/// Sorts keys that fill at least half of `height` vectors, by a sorting network. A load that would pass the end is
/// moved back to overlap the one before, and the keys that it repeats are replaced by the greatest possible key.
template <int height, class Key>
HWY_NOINLINE void sort_in_registers(Key* keys, std::int64_t count) {
  const hn::ScalableTag<Key> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  hn::Vec<decltype(d)> rows[height];
#pragma GCC unroll 8
  for (int row = 0; row < height / 2; ++row) {
    rows[row] = hn::LoadU(d, keys + row * lanes);
    const std::int64_t wanted = (row + height / 2) * lanes;
    const std::int64_t start = std::min(wanted, count - lanes);
    rows[row + height / 2] = hn::IfThenElse(hn::Lt(lane_numbers(d), hn::Set(d, static_cast<Key>(wanted - start))),
                                            hn::Set(d, std::numeric_limits<Key>::max()), hn::LoadU(d, keys + start));
  }

#pragma GCC unroll 64
  for (const auto& pair : comparators<height>) order(rows[pair[0]], rows[pair[1]]);
  merge_lanes<1, height>(d, rows);
  unzip_lanes<height>(d, rows);

  HWY_ALIGN Key sorted[height * lanes];
#pragma GCC unroll 16
  for (int row = height / 2 - 1; row < height; ++row) hn::Store(rows[row], d, sorted + row * lanes);
#pragma GCC unroll 8
  for (int row = 0; row < height / 2; ++row) {
    hn::StoreU(rows[row], d, keys + row * lanes);
    const std::int64_t start = std::min((row + height / 2) * lanes, count - lanes);
    hn::StoreU(hn::LoadU(d, sorted + start), d, keys + start);
  }
}

/// The most keys that `sort_few` takes.
template <class Key>
inline constexpr std::int64_t few_keys = 16 * lanes_of<hn::ScalableTag<Key>>;

template <class Key>
void sort_few(Key* keys, std::int64_t count) {
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  if (count > 8 * lanes) return sort_in_registers<16>(keys, count);
  if (count > 4 * lanes) return sort_in_registers<8>(keys, count);
  if (count > 2 * lanes) return sort_in_registers<4>(keys, count);
  if (count >= lanes) return sort_in_registers<2>(keys, count);
  for (std::int64_t next = 1; next < count; ++next) {
    const Key key = keys[next];
    std::int64_t place = next;
    for (; place > 0 && keys[place - 1] > key; --place) keys[place] = keys[place - 1];
    keys[place] = key;
  }
}

/// Sorts each column of a dense matrix by one sorting network, with a column in each lane. The last vector overlaps the
/// one before.
template <class Key, class D = hn::ScalableTag<Key>>
void sort_each_column(Key* keys, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t lanes = lanes_of<D>;
  if constexpr (lanes > 1) {
    if (columns < lanes) return sort_each_column<Key, hn::CappedTag<Key, 1>>(keys, rows, columns);
  }
  for_each_comparator(rows, [keys, columns](std::int64_t lower_row, std::int64_t upper_row) HWY_ATTR {
    Key* const first = keys + lower_row * columns;
    Key* const second = keys + upper_row * columns;
    for (std::int64_t next = 0; next < columns; next += lanes) {
      const std::int64_t column = std::min(next, columns - lanes);
      hn::Vec<D> lower = hn::LoadU(D(), first + column);
      hn::Vec<D> upper = hn::LoadU(D(), second + column);
      order(lower, upper);
      hn::StoreU(lower, D(), first + column);
      hn::StoreU(upper, D(), second + column);
    }
  });
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
