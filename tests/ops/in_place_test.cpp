#include "support/checks.h"
#include "support/finite_differences.h"

namespace tenslet::testing {
namespace {

TEST(Writes, ActAsIfTheSourceWereCopiedFirst) {
  for (const std::int64_t size : {9, 100'000}) {
    const Tensor original = arange(size);
    Tensor x = original.copy();
    x.slice(0, 1).assign(x.slice(0, 0, -1));
    EXPECT_TRUE(agrees(x.slice(0, 1), original.slice(0, 0, -1)));
    x.assign(original);
    x -= x.flip();
    EXPECT_TRUE(agrees(x, 2 * original - (size - 1)));
    x.assign(original + 1);
    x *= x.select(0, 1);
    EXPECT_TRUE(agrees(x, 2 * original + 2));
  }
}

TEST(Writes, FindOverlapByAddress) {
  std::vector<int> memory{1, 2, 3, 4, 5};
  borrow(memory.data() + 1, {4}) += borrow(memory.data(), {4});
  EXPECT_EQ(memory, (std::vector{1, 3, 5, 7, 9}));
}

TEST(Writes, ConvertAndBroadcast) {
  Tensor x = zeros({2, 2}, DType::int16);
  x.assign(make({1.9, -2.9}, {1, 1, 2}));
  x.t() += tensor({std::int64_t{10}, std::int64_t{20}});
  EXPECT_TRUE(holds(x, {2, 2}, {11, 8, 21, 18}));
  EXPECT_EQ(x.dtype(), DType::int16);
  EXPECT_EQ(x.version(), 2U);
}

TEST(Writes, AreRefusedWhole) {
  const std::vector<float> constant{1, 2};
  EXPECT_ERROR(ArgumentError, "read-only", borrow(constant.data(), {2}).flip().assign(0));
  EXPECT_ERROR(ArgumentError, "read-only", borrow(constant.data(), {2}).as_view<float>());

  const Tensor x = arange(8.0);
  EXPECT_ERROR(ShapeError, "overlap", x.unfold(0, 2).assign(0));
  EXPECT_ERROR(ShapeError, "overlap", x.as_strided({3, 2}, {2, 2}) += 1);
  EXPECT_EQ(x.version(), 0U);
  // These axes interleave, but no two elements meet.
  x.as_strided({2, 3}, {3, 2}).assign(-1);
  EXPECT_TRUE(holds(x, {8}, {-1, 1, -1, -1, -1, -1, 6, -1}));
}

TEST(RecordedWrites, MatchFiniteDifferences) {
  const std::vector<Tensor (*)(const Tensor&, const Tensor&)> programs{
      [](const Tensor& x, const Tensor& z) { return x.copy() += z; },
      [](const Tensor& x, const Tensor& z) { return x.copy() *= z.select(0, 0); },
      [](const Tensor& x, const Tensor& z) { return x.t().copy().t() /= z; },
      [](const Tensor& x, const Tensor& /*z*/) {
        Tensor y = x * 2;
        y *= y.t();
        return y;
      },
      [](const Tensor& x, const Tensor& z) {
        const Tensor y = sin(x.t());
        y.select(0, 1).assign(z.select(1, 0));
        y.diagonal() *= z.select(0, 2);
        y.flip().select(1, 0).assign(3);
        return y;
      },
      [](const Tensor& x, const Tensor& z) {
        const Tensor y = zeros({2, 3}, DType::float64);
        y.select(0, 0).assign(x.select(0, 0));
        y.select(0, 1).assign(y.select(0, 0).copy() * z.select(0, 1));
        return y;
      },
      [](const Tensor& x, const Tensor& z) {
        Tensor row = (x * z).select(0, 1);
        row += x.select(1, 1);
        return row * row;
      },
      [](const Tensor& x, const Tensor& z) {
        // The layout reaches elements that the view it is taken from does not have.
        const Tensor y = x * z;
        y.select(1, 0).as_strided({2, 2}, {4, 1}) *= z.slice(0, 1).select(1, 0);
        return y * y.select(0, 1).as_strided({3}, {-1});
      },
      [](const Tensor& x, const Tensor& /*z*/) {
        const Tensor y = x * x;
        y.slice(0, 1).assign(y.slice(0, 0, -1));
        return y;
      },
  };
  std::mt19937_64 random(1);
  for (std::size_t index = 0; index < programs.size(); ++index) {
    const auto draw = [&] { return random_contiguous({3, 3}, DType::float64, {0.5, 2}, random).set_requires_grad(); };
    EXPECT_TRUE(matches_differences_twice(
        [&](const TensorList& in) { return TensorList{programs[index](in[0], in[1])}; }, {draw(), draw()}))
        << index;
  }
}

TEST(RecordedWrites, AreFollowedByOlderViews) {
  const Tensor x = leaf({1, 2});
  Tensor y = x * 1;
  const Tensor older = y.slice(0, 0, 1);
  y *= 3;
  EXPECT_TRUE(holds(grad(older, {x}, {.retain_graph = true})[0], {2}, {3, 0}));
  EXPECT_TRUE(holds(grad(older * 2, {x})[0], {2}, {6, 0}));

  const Tensor blank = zeros({2});
  const Tensor taken_early = [&] {
    const NoGrad no_grad;
    return blank.flip();
  }();
  blank.select(0, 0).assign(sum(x));
  EXPECT_TRUE(holds(grad(taken_early, {x})[0], {2}, {1, 1}));
  const NoGrad no_grad;
  EXPECT_TRUE(holds(taken_early * 1, {2}, {0, 3}));
}

TEST(RecordedWrites, ToALeafNeedNoGrad) {
  Tensor x = leaf({1, 2});
  EXPECT_ERROR(AutogradError, "leaf", x += 1);
  EXPECT_ERROR(AutogradError, "leaf", x.select(0, 0).assign(0));
  EXPECT_ERROR(AutogradError, "no_grad", x.as_view<float>());
  EXPECT_TRUE(holds(x, {2}, {1, 2}));
  const NoGrad no_grad;
  x += 1;
  EXPECT_TRUE(holds(x, {2}, {2, 3}));
  EXPECT_TRUE(x.is_leaf() && x.requires_grad());
}

}  // namespace
}  // namespace tenslet::testing
