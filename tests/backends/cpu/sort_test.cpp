// Lines long enough to be partitioned, filtered and shared between threads, and the keys that are hard to sort.

#include <tenslet/indexing.h>
#include <tenslet/sorting.h>

#include <algorithm>
#include <functional>
#include <random>

#include "backends/cpu/sort/quicksort.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

/// The bits of the element at an index; narrow dtypes take the low ones.
using Pattern = std::function<std::uint64_t(std::uint64_t index)>;

std::vector<Pattern> patterns(std::mt19937_64& random) {
  return {
      [&](std::uint64_t /*index*/) { return random(); },
      [](std::uint64_t index) { return index; },
      [](std::uint64_t index) { return ~index; },
      [](std::uint64_t index) { return index % 16; },
      // The ends of every integer range, which as floats are both zeros and both signs of NaN.
      [&](std::uint64_t /*index*/) { return (std::uint64_t{1} << (random() % 8 * 8 + 7)) - random() % 2; },
      [&](std::uint64_t /*index*/) { return random() % 50 == 0 ? random() : ~std::uint64_t{0}; },
      // Far apart, and yet with long runs that differ only in their last bits.
      [&](std::uint64_t /*index*/) { return random() % 5 << 61U | random() % 200; },
  };
}

template <class Key>
class SortKeys : public ::testing::Test {
 protected:
  static std::vector<Key> keys_from(const Pattern& pattern, std::size_t count) {
    std::vector<Key> keys(count);
    for (std::size_t index = 0; index < count; ++index) keys[index] = static_cast<Key>(pattern(index));
    return keys;
  }

  std::mt19937_64 random_{1};
  Settings settings_;
};

using KeyTypes = ::testing::Types<std::int32_t, std::int64_t>;
TYPED_TEST_SUITE(SortKeys, KeyTypes, );

TYPED_TEST(SortKeys, AtEveryLengthAroundTheNetworks) {
  for (const Pattern& pattern : patterns(this->random_)) {
    for (std::size_t count = 1; count < 600; count += count < 330 ? 1 : 7) {
      const std::vector<TypeParam> keys = this->keys_from(pattern, count);
      std::vector<TypeParam> expected = keys;
      std::ranges::sort(expected);
      for (const std::string_view target : simd_targets()) {
        set_simd_target(target);
        std::vector<TypeParam> sorted = keys;
        detail::sort_keys<TypeParam>({sorted.data(), std::ssize(sorted)}, {});
        ASSERT_EQ(sorted, expected) << target;
        sorted = keys;
        ASSERT_EQ(detail::select_key<TypeParam>({sorted.data(), std::ssize(sorted)}, std::ssize(sorted) / 3),
                  expected[count / 3]);
      }
    }
  }
}

TYPED_TEST(SortKeys, ByHalvingTheBoundsOnceSamplesHaveFailed) {
  set_num_threads(3);
  for (const Pattern& pattern : patterns(this->random_)) {
    std::vector<TypeParam> keys = this->keys_from(pattern, 33'000);
    std::vector<TypeParam> expected = keys;
    std::ranges::sort(expected);
    detail::sort_keys<TypeParam>({.keys = keys.data(), .count = std::ssize(keys), .sampled_splits = 0}, {});
    ASSERT_EQ(keys, expected);
  }
}

Tensor tensor_from(const Pattern& pattern, const Shape& shape, DType dtype) {
  const Tensor x = empty(shape, dtype);
  for (std::int64_t index = 0; index < x.size(); ++index) {
    const std::uint64_t bits = pattern(static_cast<std::uint64_t>(index));
    std::memcpy(static_cast<std::byte*>(x.data()) + index * itemsize(dtype), &bits,
                static_cast<std::size_t>(itemsize(dtype)));
  }
  return x;
}

bool same_bits(const Tensor& first, const Tensor& second) {
  return first.shape() == second.shape() &&
         std::memcmp(first.contiguous().data(), second.contiguous().data(),
                     static_cast<std::size_t>(first.size() * itemsize(first.dtype()))) == 0;
}

/// Compares every op's bits with those that follow from the reference argsort, on every target.
void check_along(const Tensor& x, std::int64_t axis, bool descending) {
  const Settings settings;
  KernelRegistry::global().prefer("reference");
  const Tensor indices = argsort(x, axis, {.descending = descending});
  KernelRegistry::global().prefer("simd");
  const Tensor values = take_along_axis(x, indices, axis);
  int threads = 3;
  for (const std::string_view target : simd_targets()) {
    SCOPED_TRACE(::testing::Message() << target << ", " << x.shape() << x.strides() << ", axis " << axis);
    set_simd_target(target);
    set_num_threads(std::max(threads--, 1));
    ASSERT_TRUE(same_bits(sort(x, axis, {.descending = descending}), values));
    ASSERT_TRUE(same_bits(argsort(x, axis, {.descending = descending}), indices));
    for (const std::int64_t k : {std::int64_t{1}, x.size(axis) / 40, x.size(axis) / 3})
      ASSERT_TRUE(same_bits(top_k(x, k, axis, {.largest = descending}).indices, indices.slice(axis, 0, k))) << k;
  }
}

class SortLines : public ::testing::TestWithParam<DType> {
 protected:
  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam())};
};

TEST_P(SortLines, OfEveryPatternAndLayout) {
  for (const Pattern& pattern : patterns(random_)) {
    const Tensor x = tensor_from(pattern, {5, 19, 3, 21}, GetParam());
    check_along(x.flatten(), 0, random_() % 2 == 0);
    check_along(x.reshape({285, 21}), 0, random_() % 2 == 0);
    check_along(x.flip(), static_cast<std::int64_t>(random_() % 4), random_() % 2 == 0);
  }
}

TEST_P(SortLines, ThatThreadsShare) {
  const std::vector<Pattern> all = patterns(random_);
  const Pattern mixed = [&](std::uint64_t index) { return all[index / 100 % all.size()](index); };
  check_along(tensor_from(mixed, {70'001}, GetParam()).flip(), 0, itemsize(GetParam()) == 4);
}

INSTANTIATE_TEST_SUITE_P(DTypes, SortLines,
                         ::testing::Values(DType::uint8, DType::int16, DType::uint32, DType::int64, DType::uint64,
                                           DType::float16, DType::bfloat16, DType::float32, DType::float64),
                         dtype_name);

TEST(Sorting, CountsUpToItsLimitOfDistinctKeysAndThenSorts) {
  std::mt19937_64 random(2);
  for (const std::uint64_t distinct : {256U, 257U}) {
    std::vector<std::uint64_t> pool(distinct);
    std::ranges::generate(pool, std::ref(random));
    const Pattern drawn = [&](std::uint64_t /*index*/) { return pool[random() % distinct]; };
    check_along(tensor_from(drawn, {2, 5000}, DType::int64), 1, false);
  }
}

TEST(Sorting, GivesNamedResults) {
  const Tensor x = make({3, 1, NAN, 3, 2, 1}, {2, 3});
  EXPECT_TRUE(holds(top_k(x, 2).values, {2, 2}, {NAN, 3, 3, 2}));
  EXPECT_TRUE(holds(top_k(x, 1, 0, {.largest = false}).indices, {1, 3}, {0, 0, 1}));
  const UniqueAllResult all = unique_all(x);
  EXPECT_TRUE(holds(all.values, {4}, {1, 2, 3, NAN}));
  EXPECT_TRUE(holds(all.indices, {4}, {1, 4, 0, 2}));
  EXPECT_TRUE(holds(all.inverse_indices, {2, 3}, {2, 0, 3, 2, 1, 0}));
  EXPECT_TRUE(holds(all.counts, {4}, {2, 1, 2, 1}));
  EXPECT_TRUE(holds(searchsorted(all.values, 3, {.side = Side::right}), {}, {3}));
}

}  // namespace
}  // namespace tenslet::testing
