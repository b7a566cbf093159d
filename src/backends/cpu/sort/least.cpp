// Top-k of a long line, by filtering it against a threshold that tightens as it goes. Once enough keys have been seen,
// nearly every one is rejected by a single vector comparison.

#include "backends/cpu/sort/least.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "backends/cpu/simd/config.h"
#include "backends/cpu/sort/positions.h"
#include "backends/cpu/sort/quicksort.h"
#include "base/integer_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/least.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// The least key of each column of a dense matrix, whose width is a multiple of every vector's.
template <class Key>
void find_minima(Key* minima, const Key* keys, std::int64_t rows, std::int64_t columns) {
  const hn::ScalableTag<Key> d;
  for (std::int64_t column = 0; column < columns; column += lanes_of<hn::ScalableTag<Key>>) {
    auto least = hn::LoadU(d, keys + column);
    for (std::int64_t row = 1; row < rows; ++row) least = hn::Min(least, hn::LoadU(d, keys + row * columns + column));
    hn::StoreU(least, d, minima + column);
  }
}

/// Moves the keys up to `bound` to the front, notes their positions counted from `first`, and returns their number.
template <class Key>
std::int64_t keep_up_to(Key bound, Key* keys, std::int64_t* positions, std::int64_t count, std::int64_t first) {
  const hn::ScalableTag<Key> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<Key>>;
  const auto bounds = hn::Set(d, bound);
  std::int64_t kept = 0;
  const auto keep = [&](std::int64_t index) {
    keys[kept] = keys[index];
    positions[kept] = first + index;
  };
  std::int64_t index = 0;
  for (; index + lanes <= count; index += lanes) {
    const auto fails = hn::Gt(hn::LoadU(d, keys + index), bounds);
    if (hn::AllTrue(d, fails)) continue;
    std::array<std::uint8_t, 8> bytes{};
    hn::StoreMaskBits(d, hn::Not(fails), bytes.data());
    for (auto passed = std::bit_cast<std::uint64_t>(bytes); passed != 0; passed &= passed - 1, ++kept)
      keep(index + std::countr_zero(passed));
  }
  for (; index < count; ++index) {
    keep(index);
    kept += keys[kept] <= bound;
  }
  return kept;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

/// The elements that are encoded as keys at a time, which stay in the level-1 cache.
constexpr std::int64_t chunk_keys = 2048;

/// The candidates so far, in the order of their positions. They include the `wanted` least keys of all that were read.
template <class Key>
class Candidates {
 public:
  /// No more than `length` keys are read.
  Candidates(std::int64_t wanted, std::int64_t length, const KernelContext& context)
      : wanted_(wanted),
        // Pruning takes time in proportion to the candidates, so it waits until it can drop at least half.
        crowd_(2 * wanted + 32),
        capacity_(std::min(crowd_ + chunk_keys, length)),
        keys_(capacity_, context),
        spare_(capacity_, context),
        positions_(capacity_, context),
        context_(context) {}

  void read(const Ordering& ordering, const std::byte* line, std::int64_t begin, std::int64_t end) {
    static constexpr auto filters = TENSLET_PER_TARGET(keep_up_to<Key>);
    for (std::int64_t passed = wanted_; begin < end && !is_settled_; begin += chunk_keys) {
      const std::int64_t size = std::min(chunk_keys, end - begin);
      Key* const chunk = keys_.data() + count_;
      encode_keys(ordering, chunk, line + begin * itemsize(ordering.dtype), size, context_);
      if (passed >= wanted_) tighten_bound(chunk, size);
      passed = filters[target_index()](bound_, chunk, positions_.data() + count_, size, begin);
      count_ += passed;
      if (count_ >= crowd_) prune();
    }
  }

  /// Writes out the least keys and their positions, in the order of the positions.
  void copy_least(Key* keys, std::int64_t* positions) {
    if (count_ > wanted_) prune();
    std::copy_n(keys_.data(), wanted_, keys);
    std::copy_n(positions_.data(), wanted_, positions);
  }

  const Key* keys() const { return keys_.data(); }
  const std::int64_t* positions() const { return positions_.data(); }
  std::int64_t count() const { return count_; }

 private:
  /// Lowers the threshold before filtering a chunk that would mostly pass: the first, or one of a descending line. It
  /// splits the chunk into groups and takes each one's minimum. At least `wanted` keys are no greater than the
  /// `wanted`-th least of those minima, and with twice as many groups as that, the bound is tight.
  void tighten_bound(const Key* chunk, std::int64_t size) {
    static constexpr auto finders = TENSLET_PER_TARGET(find_minima<Key>);
    const std::int64_t groups = round_up(2 * wanted_, 16);
    if (groups > size) return;
    finders[target_index()](spare_.data(), chunk, size / groups, groups);
    bound_ = std::min(bound_, select_key<Key>({spare_.data(), groups}, wanted_ - 1));
  }

  /// Keeps exactly the `wanted` least candidates, by quickselect. Ties go to the earliest positions, so from here on
  /// only a strictly smaller key can enter.
  void prune() {
    Key* const keys = keys_.data();
    std::int64_t* const positions = positions_.data();
    std::copy_n(keys, count_, spare_.data());
    const Key last = select_key<Key>({spare_.data(), count_}, wanted_ - 1);
    std::int64_t places_for_last = std::count(spare_.data(), spare_.data() + wanted_, last);
    std::int64_t kept = 0;
    for (std::int64_t index = 0, count = count_; index < count; ++index) {
      const Key key = keys[kept] = keys[index];
      positions[kept] = positions[index];
      kept += key < last;
      if (key == last && places_for_last-- > 0) ++kept;
    }
    count_ = kept;
    is_settled_ = last == std::numeric_limits<Key>::min();
    bound_ = is_settled_ ? last : last - 1;
  }

  std::int64_t wanted_;
  std::int64_t crowd_;
  std::int64_t capacity_;
  Buffer<Key> keys_;
  Buffer<Key> spare_;
  Buffer<std::int64_t> positions_;
  const KernelContext& context_;
  std::int64_t count_ = 0;
  /// The threshold: a greater key cannot be among the least.
  Key bound_ = std::numeric_limits<Key>::max();
  /// Every candidate has the least possible key, so the rest of the line need not be read.
  bool is_settled_ = false;
};

}  // namespace

template <class Key>
void find_least(std::int64_t* positions, std::int64_t count, const Ordering& ordering, const std::byte* line,
                std::int64_t length, const KernelContext& context) {
  const auto write_best = [&](const Key* keys, const std::int64_t* found, std::int64_t size) {
    const Buffer<std::int64_t> order(size, context);
    sort_positions(order.data(), keys, {1, size}, context);
    for (std::int64_t rank = 0; rank < count; ++rank) positions[rank] = found[order.data()[rank]];
  };
  // Each part yields `count` candidates, which must be few beside its length.
  const std::int64_t parts = std::min<std::int64_t>(length / std::max(pass_grain, 16 * count), context.thread_count());
  if (parts <= 1) {
    Candidates<Key> candidates(count, length, context);
    candidates.read(ordering, line, 0, length);
    return write_best(candidates.keys(), candidates.positions(), candidates.count());
  }

  const Buffer<Key> keys(parts * count, context);
  const Buffer<std::int64_t> found(parts * count, context);
  context.parallel_for(parts, 1, [&](std::int64_t part, std::int64_t end) {
    for (; part < end; ++part) {
      Candidates<Key> candidates(count, length, context);
      candidates.read(ordering, line, part_start(length, parts, part), part_start(length, parts, part + 1));
      candidates.copy_least(keys.data() + part * count, found.data() + part * count);
    }
  });
  write_best(keys.data(), found.data(), parts * count);
}

template void find_least<std::int32_t>(std::int64_t*, std::int64_t, const Ordering&, const std::byte*, std::int64_t,
                                       const KernelContext&);
template void find_least<std::int64_t>(std::int64_t*, std::int64_t, const Ordering&, const std::byte*, std::int64_t,
                                       const KernelContext&);

}  // namespace tenslet::detail
#endif
