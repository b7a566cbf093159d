#include "backends/cpu/sort/counting.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include "backends/cpu/sort/lines.h"

namespace tenslet::detail {
namespace {

constexpr std::size_t most_keys = 256;
/// The hash table has eight slots for each key, so that most lookups take one probe.
constexpr int slot_bits = 11;

/// The histogram of one thread's part of a line. Distinct keys are numbered as they are met.
template <class Key>
struct Tally {
  /// Writes each key's number. Returns false if there are too many.
  bool count(std::uint8_t* numbers, const Key* line, std::int64_t begin, std::int64_t end) {
    // A slot holds a key's number plus 1, or 0 while it is free.
    std::array<std::uint16_t, std::size_t{1} << slot_bits> slots{};
    for (; begin < end; ++begin) {
      const Key key = line[begin];
      std::size_t slot = static_cast<std::uint64_t>(key) * 0x9E3779B97F4A7C15U >> (64 - slot_bits);
      while (slots[slot] != 0 && keys[slots[slot] - 1U] != key) slot = (slot + 1) % slots.size();
      if (slots[slot] == 0) {
        if (size == most_keys) return false;
        keys[size++] = key;
        slots[slot] = static_cast<std::uint16_t>(size);
      }
      const auto number = static_cast<std::uint8_t>(slots[slot] - 1);
      ++counts[number];
      numbers[begin] = number;
    }
    return true;
  }

  std::size_t size = 0;
  std::array<Key, most_keys> keys{};
  std::array<std::int64_t, most_keys> counts{};
};

/// The exclusive prefix sum: replaces each count by where that part's elements with that key start in the sorted line.
template <class Key>
void turn_counts_into_places(std::vector<Tally<Key>>& tallies) {
  std::vector<std::pair<Key, std::int64_t*>> shares;
  for (Tally<Key>& tally : tallies) {
    for (std::size_t number = 0; number < tally.size; ++number)
      shares.emplace_back(tally.keys[number], &tally.counts[number]);
  }
  // The addresses rise with the parts, which keeps equal keys in their order.
  std::sort(shares.begin(), shares.end());
  std::int64_t place = 0;
  for (const auto& [key, count] : shares) place += std::exchange(*count, place);
}

}  // namespace

template <class Key>
bool sort_positions_by_counting(std::int64_t* positions, const Key* keys, std::int64_t length,
                                const KernelContext& context) {
  const std::int64_t parts = std::clamp<std::int64_t>(length / pass_grain, 1, context.thread_count());
  std::vector<Tally<Key>> tallies(static_cast<std::size_t>(parts));
  const auto for_each_part = [&](auto body) {
    context.parallel_for(parts, 1, [&](std::int64_t part, std::int64_t end) {
      for (; part < end; ++part)
        body(tallies.begin()[part], part_start(length, parts, part), part_start(length, parts, part + 1));
    });
  };

  const Buffer<std::uint8_t> buffer(length, context);
  std::uint8_t* const numbers = buffer.data();
  std::atomic<bool> are_few = true;
  for_each_part([&](Tally<Key>& tally, std::int64_t begin, std::int64_t end) {
    if (!tally.count(numbers, keys, begin, end)) are_few = false;
  });
  if (!are_few) return false;

  turn_counts_into_places(tallies);
  for_each_part([=](Tally<Key>& tally, std::int64_t begin, std::int64_t end) {
    for (; begin < end; ++begin) {
      const std::int64_t place = tally.counts[numbers[begin]]++;
      positions[place] = begin;
      // The hardware prefetcher cannot follow hundreds of streams.
      __builtin_prefetch(positions + std::min(place + 8, length), 1);
    }
  });
  return true;
}

template bool sort_positions_by_counting(std::int64_t*, const std::int32_t*, std::int64_t, const KernelContext&);
template bool sort_positions_by_counting(std::int64_t*, const std::int64_t*, std::int64_t, const KernelContext&);

}  // namespace tenslet::detail
