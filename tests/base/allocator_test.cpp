#include "base/allocator.h"

#include "support/checks.h"

namespace tenslet::testing {
namespace {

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

}  // namespace
}  // namespace tenslet::testing
