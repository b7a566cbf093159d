#include "layout/overlap.h"

#include <numeric>
#include <random>
#include <set>

#include "layout/view_algebra.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

std::vector<std::int64_t> offsets_of(const Shape& shape, const Strides& strides) {
  std::vector<std::int64_t> offsets;
  detail::for_each_index(shape, [&](const Shape& index) {
    offsets.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0}));
  });
  return offsets;
}

TensorSpec random_layout(std::mt19937& random) {
  TensorSpec layout;
  for (auto axes = random() % 5; axes > 0; --axes) {
    layout.shape.push_back(static_cast<std::int64_t>(1 + random() % 4));
    layout.strides.push_back(static_cast<std::int64_t>(random() % 25) - 12);
  }
  return layout;
}

TEST(Overlap, AgreesWithListingEveryOffset) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const auto [dtype, shape, strides] = random_layout(random);
    const std::vector<std::int64_t> offsets = offsets_of(shape, strides);
    ASSERT_EQ(detail::overlaps_itself(shape, strides), std::set(offsets.begin(), offsets.end()).size() < offsets.size())
        << shape << strides;
  }
}

TEST(Reshape, FindsStridesExactlyWhenThereAreSome) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 20000; ++trial) {
    const TensorSpec source = random_layout(random);
    Shape shape;
    std::int64_t left = source.size();
    while (left > 1) {
      const auto factor = static_cast<std::int64_t>(1 + random() % 9);
      if (left % factor != 0) continue;
      shape.push_back(factor);
      left /= factor;
    }
    // If any strides work, each is the offset of the element one step along its axis.
    const std::vector<std::int64_t> offsets = offsets_of(source.shape, source.strides);
    Strides only = shape;
    std::size_t step = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; step *= static_cast<std::size_t>(shape[axis]))
      only[axis] = shape[axis] > 1 ? offsets[step] : 0;

    Strides strides;
    const bool found = detail::reshape_strides(source, shape, strides);
    ASSERT_EQ(found, offsets_of(shape, only) == offsets) << source.shape << source.strides << shape;
    ASSERT_TRUE(!found || offsets_of(shape, strides) == offsets);
  }
}

}  // namespace
}  // namespace tenslet::testing
