#include "base/allocator.h"

#include <algorithm>
#include <map>
#include <random>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

/// Blocks that are in use, with the figures that the cache is judged by.
class Blocks {
 public:
  Blocks() { empty_cache(); }
  ~Blocks() {
    free_all();
    empty_cache();
  }

  std::byte* allocate(std::size_t bytes) {
    const std::int64_t cached = cached_bytes();
    auto* const block = static_cast<std::byte*>(detail::allocate_block(bytes));
    const auto drop = static_cast<double>(cached - cached_bytes()) / static_cast<double>(bytes);
    if (drop < 1 || drop > 1.125) ++misses;

    const auto next = held_.upper_bound(block);
    EXPECT_TRUE(next == held_.end() || block + bytes <= next->first);
    EXPECT_TRUE(next == held_.begin() || std::prev(next)->first + std::prev(next)->second <= block);
    held_[block] = bytes;
    used_ += bytes;
    most_used = std::max(most_used, used_);
    most_kept = std::max(most_kept, used_ + static_cast<std::size_t>(cached_bytes()));
    return block;
  }

  void free(std::byte* block) {
    const std::size_t bytes = held_.extract(block).mapped();
    // This faults if the pages were given back while they were in use.
    block[bytes - 1] = std::byte{1};
    detail::free_block(block, bytes);
    used_ -= bytes;
  }

  void free_all() {
    while (!held_.empty()) free(held_.begin()->first);
  }

  /// How many blocks did not come from the cache.
  int misses = 0;
  std::size_t most_used = 0;
  /// In use and in the cache together.
  std::size_t most_kept = 0;

 private:
  std::map<std::byte*, std::size_t> held_;
  std::size_t used_ = 0;
};

TEST(Allocator, AlignsEveryBlock) {
  for (const std::size_t bytes : {0U, 1U, 1024U, 1025U, 100'000U, 3U << 20U}) {
    void* const block = detail::allocate_block(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 64, 0U);
    std::memset(block, 1, bytes);
    detail::free_block(block, bytes);
  }
}

TEST(Allocator, CachesUpToItsLimitUnlessSanitized) {
  empty_cache();
  empty({1000, 1000});
  const std::int64_t one_block = cached_bytes();
  EXPECT_EQ(one_block >= 4'000'000, !detail::is_sanitized);
  {
    const Tensor again = empty({1000, 1000});
    EXPECT_EQ(cached_bytes(), 0);
  }

  set_cache_limit(6'000'000);
  for (std::int64_t rows = 100; rows < 2000; rows += 100) {
    empty({rows, 1000});
    EXPECT_LE(cached_bytes(), 6'000'000);
  }
  set_cache_limit(0);
  EXPECT_EQ(cached_bytes(), 0);
  set_cache_limit(std::int64_t{1} << 30);
}

TEST(Allocator, KeepsLittleMoreThanWasEverInUse) {
  // Single large blocks, pairs of them, and many small ones.
  for (const auto& [count, unit] : {std::pair(1, mebibyte), {2, mebibyte}, {100, mebibyte / 100}}) {
    std::vector<std::size_t> sizes;
    for (std::size_t units = 4; units < 100; units += 2) sizes.push_back(units * unit);
    for (const std::string_view order : {"rising", "falling", "shuffled"}) {
      if (order == "falling") std::ranges::reverse(sizes);
      if (order == "shuffled") std::ranges::shuffle(sizes, std::mt19937(1));
      Blocks blocks;
      for (const std::size_t bytes : sizes) {
        for (int each = 0; each < count; ++each) blocks.allocate(bytes);
        blocks.free_all();
      }
      // Small blocks serve only their own size, so the cache keeps more of them once a size comes back.
      const double allowed = count == 100 && order == "shuffled" ? 2.25 : 1.4;
      EXPECT_LT(static_cast<double>(blocks.most_kept), allowed * static_cast<double>(blocks.most_used))
          << count << ' ' << order;
    }
  }
}

TEST(Allocator, SoonServesALoopFromTheCacheAlone) {
  if (detail::is_sanitized) GTEST_SKIP() << "nothing is cached";
  for (unsigned seed = 0; seed < 12; ++seed) {
    Blocks blocks;
    for (int trip = 0; trip < 8; ++trip) {
      if (trip == 5) blocks.misses = 0;
      // Each block outlives a few others, as in inference, or many, as in training.
      std::mt19937 random(seed);
      std::vector<std::byte*> live;
      for (int step = 0; step < 80; ++step) {
        live.push_back(blocks.allocate((std::size_t{16384} << random() % 11) / 8 * (8 + random() % 8)));
        while (live.size() > 1 + random() % (seed % 2 == 0 ? 4 : 200)) {
          std::swap(live[random() % live.size()], live.back());
          blocks.free(live.back());
          live.pop_back();
        }
      }
      blocks.free_all();
    }
    EXPECT_EQ(blocks.misses, 0) << seed;
  }
}

}  // namespace
}  // namespace tenslet::testing
