// A quicksort that partitions whole vectors, and leaves short ranges to sorting networks.

#include "backends/cpu/sort/quicksort.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <vector>

#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/quicksort.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"
#include "backends/cpu/sort/network-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// For each lane mask, the shuffle that moves those lanes behind the others. A lane is `units` indices of the shuffle.
template <std::size_t lanes, std::size_t units>
alignas(64) constexpr auto shuffles_to_back = [] {
  std::array<std::array<std::uint8_t, lanes * units>, std::size_t{1} << lanes> shuffles{};
  for (std::size_t chosen = 0; chosen < shuffles.size(); ++chosen) {
    std::size_t next = 0;
    for (const std::size_t side : {0U, 1U}) {
      for (std::size_t unit = 0; unit < lanes * units; ++unit) {
        if ((chosen >> unit / units & 1U) == side) shuffles[chosen][next++] = static_cast<std::uint8_t>(unit);
      }
    }
  }
  return shuffles;
}();

/// Moves the chosen lanes, of at most 8, behind the others. Highway 1.0.3's CompressNot does too, but GCC copies its
/// table to the stack on every call.
template <class D>
HWY_INLINE hn::Vec<D> move_to_back(D d, hn::Vec<D> keys, hn::Mask<D> chosen) {
  constexpr std::size_t lanes = lanes_of<D>;
  constexpr std::size_t width = sizeof(hn::TFromD<D>);
  std::uint8_t bits[8];
  hn::StoreMaskBits(d, chosen, bits);
  if constexpr (lanes * width <= 16) {
    const auto shuffle = hn::LoadU(hn::Repartition<std::uint8_t, D>(), shuffles_to_back<lanes, width>[bits[0]].data());
    return hn::TableLookupBytes(keys, hn::BitCast(d, shuffle));
  } else {
    const hn::Repartition<std::uint32_t, D> words;
    const hn::Rebind<std::uint8_t, decltype(words)> bytes;
    const auto shuffle = hn::PromoteTo(words, hn::LoadU(bytes, shuffles_to_back<lanes, width / 4>[bits[0]].data()));
    return hn::BitCast(d, hn::TableLookupLanes(hn::BitCast(words, keys), hn::IndicesFromVec(words, shuffle)));
  }
}

/// The write cursors of an in-place partition: keys up to the pivot are written from the left, and greater ones from
/// the right.
template <class Key>
struct Gap {
  using D = hn::ScalableTag<Key>;
  static constexpr std::int64_t lanes = lanes_of<D>;

  Key* left;
  Key* right;

  /// Writes a whole vector at each end, so there must be room for two, or for exactly one if it is the last.
  template <bool is_last = false>
  HWY_INLINE void put(hn::Vec<D> keys, hn::Vec<D> pivot) {
    const auto is_greater = hn::Gt(keys, pivot);
    const auto greater = static_cast<std::int64_t>(hn::CountTrue(D(), is_greater));
    hn::Vec<D> front;
    hn::Vec<D> back;
    if constexpr (lanes <= 8) {
      front = back = move_to_back(D(), keys, is_greater);
    } else {
      front = hn::CompressNot(keys, is_greater);
      back = hn::Reverse(D(), hn::Compress(keys, is_greater));
      if (is_last) back = hn::IfThenElse(hn::FirstN(D(), static_cast<std::size_t>(lanes - greater)), front, back);
    }
    hn::StoreU(front, D(), left);
    hn::StoreU(back, D(), right - lanes);
    left += lanes - greater;
    right -= greater;
  }

  HWY_INLINE void put_one(Key key, Key pivot) {
    *left = key;
    right[-1] = key;
    left += key <= pivot;
    right -= key > pivot;
  }
};

/// Moves the keys up to the pivot to the front, and returns their number. There must be more than `few_keys`.
template <class Key>
std::int64_t partition(Key* keys, std::int64_t count, Key pivot) {
  const hn::ScalableTag<Key> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  // The choice of the end to read from waits for the last block's comparisons, so a block is several vectors.
  constexpr std::int64_t vectors = 4;
  constexpr std::int64_t block = vectors * lanes;
  const auto pivots = hn::Set(d, pivot);

  // Setting a block aside at each end makes the room to write in.
  HWY_ALIGN Key aside[3 * block];
  const auto set_aside = [&](const Key* from, std::int64_t slot) HWY_ATTR {
#pragma GCC unroll 4
    for (std::int64_t start = 0; start < block; start += lanes)
      hn::Store(hn::LoadU(d, from + start), d, aside + slot * block + start);
  };
  set_aside(keys, 0);
  set_aside(keys + count - block, 1);
  Gap<Key> gap{keys, keys + count};
  const Key* unread = keys + block;
  const Key* unread_end = keys + count - block;
  while (unread_end - unread >= block) {
    const Key* from = unread;
    std::int64_t lead = stream_lead_bytes;
    if (unread - gap.left <= block) {
      unread += block;
    } else {
      from = unread_end -= block;
      lead = -lead;
    }
    for (std::int64_t start = 0; start < block; start += 64 / std::int64_t{sizeof(Key)}) prefetch(from + start, lead);
    hn::Vec<decltype(d)> loaded[vectors];
#pragma GCC unroll 4
    for (std::int64_t vector = 0; vector < vectors; ++vector) loaded[vector] = hn::LoadU(d, from + vector * lanes);
#pragma GCC unroll 4
    for (const auto& vector : loaded) gap.put(vector, pivots);
  }

  set_aside(unread, 2);
  std::int64_t waiting = gap.right - gap.left;
  for (; waiting % lanes != 0; --waiting) gap.put_one(aside[waiting - 1], pivot);
  for (; waiting > lanes; waiting -= lanes) gap.put(hn::Load(d, aside + waiting - lanes), pivots);
  gap.template put<true>(hn::Load(d, aside), pivots);
  return gap.left - keys;
}

/// The median of a sample, which takes one key from each of several equal stretches. Its place within the stretch
/// varies, so that periodic data does not give the same key every time.
template <class Key>
Key sample_median(const Key* keys, std::int64_t count) {
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  const std::int64_t size = count > 64 * few_keys<Key> ? few_keys<Key> : 2 * lanes;
  const std::int64_t stretch = size == few_keys<Key> ? count / few_keys<Key> : count / (2 * lanes);
  const auto reach = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(stretch)));
  Key sample[few_keys<Key>];
  for (std::int64_t index = 0; index < size; ++index)
    sample[index] = keys[index * stretch + ((index * 0x9E3779B1) & (reach - 1))];
  sort_few(sample, size);
  return sample[size / 2];
}

/// One partition step, on more than `few_keys` keys with `low < high`. Both halves get tighter bounds.
template <class Key>
std::array<KeyRange<Key>, 2> split(const KeyRange<Key>& range) {
  const Key guess =
      range.sampled_splits > 0 ? sample_median(range.keys, range.count) : std::midpoint(range.low, range.high);
  // A pivot at the upper bound steps down, which sets apart the keys that equal the bound.
  const Key pivot = std::min<Key>(guess, range.high - 1);
  const std::int64_t front = partition(range.keys, range.count, pivot);
  return {{{range.keys, front, range.sampled_splits - 1, range.low, pivot},
           {range.keys + front, range.count - front, range.sampled_splits - 1, pivot + 1, range.high}}};
}

template <class Key>
void sort_range(KeyRange<Key> range) {
  while (range.low != range.high) {
    if (range.count <= few_keys<Key>) return sort_few(range.keys, range.count);
    const auto [front, back] = split(range);
    sort_range(front);
    range = back;
  }
}

template <class Key>
Key select(KeyRange<Key> range, std::int64_t rank) {
  Key* const wanted = range.keys + rank;
  while (range.low != range.high && range.count > few_keys<Key>) {
    const auto [front, back] = split(range);
    range = wanted < back.keys ? front : back;
  }
  sort_range(range);
  return *wanted;
}

template <class Key>
bool is_ascending(const Key* keys, std::int64_t count) {
  const hn::ScalableTag<Key> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  std::int64_t index = 0;
  for (; index + lanes < count; index += lanes) {
    if (!hn::AllFalse(d, hn::Gt(hn::LoadU(d, keys + index), hn::LoadU(d, keys + index + 1)))) return false;
  }
  return std::is_sorted(keys + index, keys + count);
}

}  // namespace

template <class Key>
constexpr std::tuple steps{&is_ascending<Key>, &split<Key>, &sort_range<Key>, &select<Key>, &sort_each_column<Key>};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

/// The code of one target.
template <class Key>
struct Steps {
  bool (*is_ascending)(const Key* keys, std::int64_t count);
  std::array<KeyRange<Key>, 2> (*split)(const KeyRange<Key>& range);
  void (*sort_range)(KeyRange<Key> range);
  Key (*select)(KeyRange<Key> range, std::int64_t rank);
  void (*sort_each_column)(Key* keys, std::int64_t rows, std::int64_t columns);
};

template <class Key>
Steps<Key> find_steps() {
  static constexpr auto all = TENSLET_PER_TARGET(steps<Key>);
  return std::apply([](auto... functions) { return Steps<Key>{functions...}; }, all[target_index()]);
}

/// Partitions breadth first, each level in parallel, until there are enough ranges for the threads to share evenly.
template <class Key>
void sort_in_parallel(const Steps<Key>& steps, const KeyRange<Key>& whole, const KernelContext& context) {
  const std::int64_t piece = std::max(sort_grain, whole.count / (8 * context.thread_count()));
  std::vector<KeyRange<Key>> pieces;
  std::vector<KeyRange<Key>> large{whole};
  while (!large.empty()) {
    std::vector<std::array<KeyRange<Key>, 2>> halves(large.size());
    context.parallel_for(std::ssize(large), 1, [&](std::int64_t begin, std::int64_t end) {
      for (; begin < end; ++begin) halves.begin()[begin] = steps.split(large.begin()[begin]);
    });
    large.clear();
    for (const auto& pair : halves) {
      for (const KeyRange<Key>& half : pair) {
        if (half.low != half.high) (half.count > piece ? large : pieces).push_back(half);
      }
    }
  }
  context.parallel_for(std::ssize(pieces), 1, [&](std::int64_t begin, std::int64_t end) {
    std::for_each(pieces.begin() + begin, pieces.begin() + end, steps.sort_range);
  });
}

}  // namespace

template <class Key>
bool are_sorted(const Key* keys, std::int64_t count) {
  return find_steps<Key>().is_ascending(keys, count);
}

template <class Key>
void sort_keys(const KeyRange<Key>& range, const KernelContext& context) {
  const Steps<Key> steps = find_steps<Key>();
  if (steps.is_ascending(range.keys, range.count)) return;
  if (range.count < long_line || context.thread_count() == 1) return steps.sort_range(range);
  sort_in_parallel(steps, range, context);
}

template <class Key>
void sort_lines(Key* keys, const Lines& lines, const KernelContext& context) {
  if (lines.are_columns) return find_steps<Key>().sort_each_column(keys, lines.length, lines.count);
  for_each_line(lines, context,
                [&](std::int64_t line) { sort_keys<Key>({keys + lines.start(line), lines.length}, context); });
}

template <class Key>
Key select_key(KeyRange<Key> range, std::int64_t rank) {
  return find_steps<Key>().select(range, rank);
}

template bool are_sorted(const std::int32_t*, std::int64_t);
template bool are_sorted(const std::int64_t*, std::int64_t);
template void sort_keys(const KeyRange<std::int32_t>&, const KernelContext&);
template void sort_keys(const KeyRange<std::int64_t>&, const KernelContext&);
template void sort_lines(std::int32_t*, const Lines&, const KernelContext&);
template void sort_lines(std::int64_t*, const Lines&, const KernelContext&);
template std::int32_t select_key(KeyRange<std::int32_t>, std::int64_t);
template std::int64_t select_key(KeyRange<std::int64_t>, std::int64_t);

}  // namespace tenslet::detail
#endif
