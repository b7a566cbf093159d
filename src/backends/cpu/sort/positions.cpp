// A stable argsort. Each key is packed above its position in one word, so that no two words are equal and any sort of
// them is stable. Where a word has no room for a whole key, it takes the leading bits, and ties are settled afterwards.

#include "backends/cpu/sort/positions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <mutex>
#include <numeric>
#include <type_traits>
#include <utility>

#include "backends/cpu/simd/config.h"
#include "backends/cpu/sort/counting.h"
#include "backends/cpu/sort/quicksort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/positions.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

template <class Key>
std::pair<Key, Key> find_bounds(const Key* keys, std::int64_t count) {
  const hn::ScalableTag<Key> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  if (count < lanes) return {*std::min_element(keys, keys + count), *std::max_element(keys, keys + count)};
  auto low = hn::LoadU(d, keys + count - lanes);
  auto high = low;
  for (std::int64_t index = 0; index + lanes < count; index += lanes) {
    low = hn::Min(low, hn::LoadU(d, keys + index));
    high = hn::Max(high, hn::LoadU(d, keys + index));
  }
  return {hn::GetLane(hn::MinOfLanes(d, low)), hn::GetLane(hn::MaxOfLanes(d, high))};
}

/// Packs the elements from `begin` to `end` of the matrix. A word is `key - low`, without its lowest `dropped_bits`,
/// followed by the position. Its sign bit is flipped, since words are compared as signed.
template <class Word, class Key>
void pack(Word* HWY_RESTRICT words, const Key* HWY_RESTRICT keys, const Lines lines, std::int64_t begin,
          std::int64_t end, Key low, int dropped_bits, int position_bits) {
  using UnsignedKey = std::make_unsigned_t<Key>;
  const std::int64_t width = lines.are_columns ? lines.count : lines.length;
  const Word position_step = lines.are_columns ? 0 : 1;
  for (std::int64_t row = begin / width; begin < end; ++row) {
    auto position = static_cast<Word>(lines.are_columns ? row : begin - row * width);
    for (const std::int64_t row_end = std::min(end, (row + 1) * width); begin < row_end; ++begin) {
      const UnsignedKey distance = static_cast<UnsignedKey>(keys[begin]) - static_cast<UnsignedKey>(low);
      const auto leading = static_cast<Word>(distance >> dropped_bits);
      words[begin] = (leading << position_bits | position) ^ std::numeric_limits<Word>::min();
      position += position_step;
    }
  }
}

/// The first index from `begin` whose word holds the same part of a key as the word `step` after it, or else `end`.
std::int64_t find_tie(const std::int64_t* words, std::int64_t begin, std::int64_t end, std::int64_t step,
                      int position_bits) {
  const hn::ScalableTag<std::int64_t> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<std::int64_t>>;
  const auto key_mask = hn::Set(d, std::int64_t{-1} << position_bits);
  for (; begin + lanes <= end; begin += lanes) {
    const auto difference = hn::Xor(hn::LoadU(d, words + begin), hn::LoadU(d, words + begin + step));
    if (!hn::AllFalse(d, hn::Eq(hn::And(difference, key_mask), hn::Zero(d)))) break;
  }
  while (begin < end && (words[begin] ^ words[begin + step]) >> position_bits != 0) ++begin;
  return begin;
}

template <class Word>
void unpack(std::int64_t* positions, const Word* words, std::int64_t count, int position_bits) {
  const Word mask = (Word{1} << position_bits) - 1;
  for (std::int64_t index = 0; index < count; ++index) positions[index] = words[index] & mask;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

/// Up to this many ties are settled faster by insertion than by packing them again.
constexpr std::int64_t few_ties = 8;
/// From this length on, a failed attempt at a counting sort costs little beside the sort that follows.
constexpr std::int64_t shortest_examined = 4096;

template <class Key>
class PositionSort {
 public:
  PositionSort(const Key* keys, const Lines& lines, const KernelContext& context)
      : keys_(keys), lines_(lines), context_(context), position_bits_(bits_for(lines.length - 1)) {
    static constexpr auto finders = TENSLET_PER_TARGET(find_bounds<Key>);
    Key high = low_;
    std::mutex mutex;
    context.parallel_for(lines.size(), pass_grain, [&](std::int64_t begin, std::int64_t end) {
      const auto [least, greatest] = finders[target_index()](keys + begin, end - begin);
      const std::lock_guard lock(mutex);
      low_ = std::min(low_, least);
      high = std::max(high, greatest);
    });
    key_bits_ = bits_for(distance_of(high));
  }

  void run(std::int64_t* positions) const {
    if (key_bits_ + position_bits_ > 32 || position_bits_ > 30) return run_in(positions, positions);
    run_in(Buffer<std::int32_t>(lines_.size(), context_).data(), positions);
  }

 private:
  static int bits_for(auto value) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value))); }

  std::uint64_t distance_of(Key key) const {
    return static_cast<std::uint64_t>(key) - static_cast<std::uint64_t>(low_);
  }
  std::int64_t position_in(std::int64_t word) const { return word & ((std::int64_t{1} << position_bits_) - 1); }

  /// How many of a key's last bits do not fit in the widest word.
  int excess_of(int key_bits) const { return std::max(0, key_bits + position_bits_ - 64); }

  template <class Word>
  void run_in(Word* words, std::int64_t* positions) const {
    using Pack = void (*)(Word*, const Key*, Lines, std::int64_t, std::int64_t, Key, int, int);
    static constexpr PerTarget<Pack> packers{TENSLET_EACH_TARGET(pack)};
    static constexpr auto unpackers = TENSLET_PER_TARGET(unpack<Word>);
    const int dropped_bits = excess_of(key_bits_);
    context_.parallel_for(lines_.size(), pass_grain, [&](std::int64_t begin, std::int64_t end) {
      packers[target_index()](words, keys_, lines_, begin, end, low_, dropped_bits, position_bits_);
    });
    sort_lines(words, lines_, context_);
    if (dropped_bits > 0) settle_all_ties(positions, dropped_bits);
    context_.parallel_for(lines_.size(), pass_grain, [&](std::int64_t begin, std::int64_t end) {
      unpackers[target_index()](positions + begin, words + begin, end - begin, position_bits_);
    });
  }

  std::int64_t next_tie(const std::int64_t* words, std::int64_t begin, std::int64_t end) const {
    static constexpr auto finders = TENSLET_PER_TARGET(find_tie);
    return finders[target_index()](words, begin, end, lines_.step(), position_bits_);
  }

  void settle_all_ties(std::int64_t* words, int dropped_bits) const {
    if (const std::int64_t end = lines_.size() - lines_.step(); next_tie(words, 0, end) == end) return;
    for_each_line(lines_, context_, [&](std::int64_t line) {
      const std::int64_t start = lines_.start(line);
      if (lines_.are_columns) return insert_each(words + start, lines_.length, keys_ + start);
      settle_ties(words + start, lines_.length, keys_ + start, dropped_bits);
    });
  }

  /// Orders each run of contiguous words that hold the same part of a key by the `dropped_bits` that follow that part.
  void settle_ties(std::int64_t* words, std::int64_t count, const Key* line, int dropped_bits) const {
    for (std::int64_t begin = 0, end = 0; (begin = next_tie(words, end, count - 1)) < count - 1;) {
      end = begin + 2;
      while (end < count && (words[begin] ^ words[end]) >> position_bits_ == 0) ++end;
      if (end - begin <= few_ties) {
        insert_each(words + begin, end - begin, line);
      } else {
        sort_again(words + begin, end - begin, line, dropped_bits);
      }
    }
  }

  /// An insertion sort by the whole keys, for words that are nearly in order.
  void insert_each(std::int64_t* words, std::int64_t count, const Key* line) const {
    const std::int64_t step = lines_.step();
    const auto key_in = [&](std::int64_t word) { return line[position_in(word) * step]; };
    for (std::int64_t next = 1; next < count; ++next) {
      const std::int64_t word = words[next * step];
      std::int64_t place = next;
      for (; place > 0 && key_in(words[(place - 1) * step]) > key_in(word); --place)
        words[place * step] = words[(place - 1) * step];
      words[place * step] = word;
    }
  }

  /// Sorts contiguous words by the last `key_bits` of their keys.
  void sort_again(std::int64_t* words, std::int64_t count, const Key* line, int key_bits) const {
    const int dropped_bits = excess_of(key_bits);
    context_.parallel_for(count, pass_grain, [&](std::int64_t begin, std::int64_t end) {
      for (; begin < end; ++begin) {
        const std::int64_t position = position_in(words[begin]);
        const std::uint64_t rest = distance_of(line[position]) & ((std::uint64_t{1} << key_bits) - 1);
        words[begin] = (static_cast<std::int64_t>(rest >> dropped_bits << position_bits_) | position) ^ INT64_MIN;
      }
    });
    sort_keys<std::int64_t>({words, count}, context_);
    if (dropped_bits > 0) settle_ties(words, count, line, dropped_bits);
  }

  const Key* keys_;
  Lines lines_;
  const KernelContext& context_;
  int position_bits_;
  /// The least key, and the bits that the distance from it to the greatest takes.
  Key low_ = keys_[0];
  int key_bits_ = 0;
};

template <class Key>
void sort_long_line(std::int64_t* positions, const Key* keys, std::int64_t length, const KernelContext& context) {
  if (are_sorted(keys, length)) {
    context.parallel_for(length, pass_grain, [&](std::int64_t begin, std::int64_t end) {
      std::iota(positions + begin, positions + end, begin);
    });
  } else if (!sort_positions_by_counting(positions, keys, length, context)) {
    PositionSort<Key>(keys, {1, length}, context).run(positions);
  }
}

}  // namespace

template <class Key>
void sort_positions(std::int64_t* positions, const Key* keys, const Lines& lines, const KernelContext& context) {
  if (lines.are_columns || lines.length < shortest_examined)
    return PositionSort<Key>(keys, lines, context).run(positions);
  for_each_line(lines, context, [&](std::int64_t line) {
    sort_long_line(positions + lines.start(line), keys + lines.start(line), lines.length, context);
  });
}

template void sort_positions(std::int64_t*, const std::int32_t*, const Lines&, const KernelContext&);
template void sort_positions(std::int64_t*, const std::int64_t*, const Lines&, const KernelContext&);

}  // namespace tenslet::detail
#endif
