#include <numeric>
#include <span>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

template <class Container>
concept CanBeViewed = requires(Container&& container) { as_shape(std::forward<Container>(container), {1}); };

static_assert(CanBeViewed<std::vector<int>&> && CanBeViewed<const std::vector<int>&> && CanBeViewed<std::span<int>&>);
static_assert(!CanBeViewed<std::vector<int>> && !CanBeViewed<const std::vector<int>>);
static_assert(std::forward_iterator<View<const int>::Iterator>);

TEST(TypedView, ReadsAndWritesAContainer) {
  std::array<short, 12> items{};
  std::iota(items.begin(), items.end(), 0);
  const View<short> view = as_shape(items, {2, -1, 2});
  EXPECT_EQ(view.strides(), (Strides{6, 2, 1}));
  EXPECT_EQ(view.at({-1, 0, 1}), 7);
  view(0, 2, 1) = 50;
  EXPECT_EQ(items[5], 50);
  EXPECT_EQ(View<const short>(view)(0, 2, 1), 50);
  EXPECT_ERROR(IndexError, "index 3 is out of range for axis 1", view.at({0, 3, 0}));
  EXPECT_ERROR(IndexError, "expected 3 indices", view.at({0}));
  EXPECT_ERROR(ShapeError, "as_shape: cannot arrange 12 elements", as_shape(items, {5, 2}));
}

TEST(TypedView, IteratesInLogicalOrder) {
  const Tensor x = arange(6).reshape({2, 3});
  const auto items = [](const Tensor& tensor) {
    const View<const std::int64_t> view = tensor.as_view<const std::int64_t>();
    return std::vector<std::int64_t>(view.begin(), view.end());
  };
  EXPECT_EQ(items(x.t().flip(0)), (std::vector<std::int64_t>{2, 5, 1, 4, 0, 3}));
  EXPECT_EQ(items(x.index({1, 1})), std::vector<std::int64_t>{4});
  EXPECT_TRUE(items(x.slice(1, 0, 0)).empty());
}

TEST(TypedView, CountsAsAWriteOnlyIfMutable) {
  const Tensor x = zeros({2});
  x.as_view<const float>();
  EXPECT_EQ(x.version(), 0U);
  x.as_view<float>()(1) = 3;
  EXPECT_EQ(x.version(), 1U);
  EXPECT_TRUE(holds(x, {2}, {0, 3}));
}

}  // namespace
}  // namespace tenslet::testing
