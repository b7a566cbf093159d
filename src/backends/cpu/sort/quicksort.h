#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "backends/cpu/sort/lines.h"

// Sorting keys, which are int32 or int64. Equal keys cannot be told apart, so the result is the same on every target
// and with any number of threads.

namespace tenslet::detail {

/// Keys that are yet to be sorted.
template <class Key>
struct KeyRange {
  Key* keys = nullptr;
  std::int64_t count = 0;
  /// How many more splits may take their pivot from a sample. Later ones halve the interval between the bounds, which
  /// ends within as many passes as a key has bits, so no input takes quadratic time.
  int sampled_splits = 2 * static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
  /// No key lies outside these.
  Key low = std::numeric_limits<Key>::min();
  Key high = std::numeric_limits<Key>::max();
};

template <class Key>
bool are_sorted(const Key* keys, std::int64_t count);

template <class Key>
void sort_keys(const KeyRange<Key>& range, const KernelContext& context);

template <class Key>
void sort_lines(Key* keys, const Lines& lines, const KernelContext& context);

/// Quickselect, like `std::nth_element`: moves the key of this rank into its sorted place, and returns it.
template <class Key>
Key select_key(KeyRange<Key> range, std::int64_t rank);

}  // namespace tenslet::detail
