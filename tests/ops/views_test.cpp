#include "support/checks.h"

namespace tenslet::testing {
namespace {

class Views : public ::testing::TestWithParam<DType> {
 protected:
  Tensor x = make({1, 2, 3, 0, 5, 6}, {2, 3}, GetParam());
  Values in_order{1, 2, 3, 0, 5, 6};
};

TEST_P(Views, ChangeShapeWithoutMoving) {
  const Tensor padded = x.view({2, 1, -1, 1});
  EXPECT_TRUE(holds(padded, {2, 1, 3, 1}, in_order));
  EXPECT_TRUE(holds(padded.squeeze(-1), {2, 1, 3}, in_order));
  EXPECT_TRUE(holds(padded.squeeze(0), {2, 1, 3, 1}, in_order));
  EXPECT_TRUE(holds(padded.squeeze_all(), {2, 3}, in_order));
  EXPECT_TRUE(holds(x.unsqueeze(-1), {2, 3, 1}, in_order));
  EXPECT_TRUE(x.reshape({3, 2}).shares_storage(x));
  EXPECT_TRUE(x.flip().view({6}).shares_storage(x));
}

TEST_P(Views, ReshapeCopiesOnlyWhenItMust) {
  const Tensor flat = x.t().reshape({6});
  EXPECT_TRUE(holds(flat, {6}, {1, 0, 2, 5, 3, 6}));
  EXPECT_FALSE(flat.shares_storage(x));
  EXPECT_ERROR(ShapeError, "use reshape", x.t().view({6}));
  EXPECT_ERROR(ShapeError, "reshape: cannot arrange 6 elements (shape [2, 3]) as [4, 2], which has 8",
               x.reshape({4, 2}));
}

TEST_P(Views, FlattenMergesARangeOfAxes) {
  const Tensor cube = x.view({2, 1, 3});
  EXPECT_TRUE(agrees(cube.flatten(1), x) && cube.flatten(1).shares_storage(x));
  EXPECT_TRUE(agrees(cube.flatten(0, -2), x));
  EXPECT_TRUE(agrees(cube.flatten(1, 1), cube));
  EXPECT_TRUE(holds(x.t().unsqueeze(2).flatten(0, 1), {6, 1}, {1, 0, 2, 5, 3, 6}));
  EXPECT_EQ(x.select(0, 0).select(0, 0).flatten().shape(), Shape{1});
  EXPECT_EQ(cube.slice(0, 0, 0).flatten(1).shape(), (Shape{0, 3}));
  EXPECT_ERROR(IndexError, "flatten: expected start_axis 2 not to come after end_axis 1", cube.flatten(2, 1));
  EXPECT_ERROR(IndexError, "flatten", cube.flatten(3));
}

TEST_P(Views, ReorderAxes) {
  EXPECT_TRUE(holds(x.transpose(0, -1), {3, 2}, {1, 0, 2, 5, 3, 6}));
  EXPECT_EQ(x.swap_axes(0, 1).strides(), (Strides{1, 3}));
  EXPECT_EQ(x.view({1, 2, 3}).t().shape(), (Shape{3, 2, 1}));
  EXPECT_TRUE(holds(x.view({1, 2, 3}).permute({2, 0, 1}), {3, 1, 2}, {1, 0, 2, 5, 3, 6}));
}

TEST_P(Views, SliceAsPythonDoes) {
  EXPECT_TRUE(holds(x.slice(0, -1, 0, -1), {1, 3}, {0, 5, 6}));
  EXPECT_TRUE(holds(x.slice(1, std::nullopt, std::nullopt, -2), {2, 2}, {3, 1, 6, 0}));
  EXPECT_TRUE(holds(x.slice(1, -100, 100), {2, 3}, in_order));
  EXPECT_TRUE(holds(x.slice(1, 2, 1), {2, 0}, {}));
  EXPECT_TRUE(holds(x.slice(1, INT64_MAX, INT64_MIN, INT64_MIN), {2, 1}, {3, 6}));
  EXPECT_TRUE(holds(x.select(1, -1), {2}, {3, 6}));
  EXPECT_TRUE(holds(x.index({Slice{.step = -1}, newaxis, ellipsis, 1}), {2, 1}, {5, 2}));
}

TEST_P(Views, Flip) {
  EXPECT_TRUE(holds(x.flip({1}), {2, 3}, {3, 2, 1, 6, 5, 0}));
  EXPECT_EQ(x.flip(0).strides(), (Strides{-3, 1}));
  EXPECT_TRUE(holds(x.flip({}), {2, 3}, in_order));
  EXPECT_TRUE(holds(x.flip(), {2, 3}, {6, 5, 0, 3, 2, 1}));
}

TEST_P(Views, Windows) {
  EXPECT_TRUE(holds(x.unfold(1, 2), {2, 2, 2}, {1, 2, 2, 3, 0, 5, 5, 6}));
  EXPECT_TRUE(holds(x.unfold(0, 2), {1, 2, 3}, in_order));
  EXPECT_TRUE(holds(x.sliding_window(0, 2), {1, 3, 2}, {1, 0, 2, 5, 3, 6}));
  EXPECT_TRUE(holds(x.unfold(1, 1, 2), {2, 2, 1}, {1, 3, 0, 6}));
}

TEST_P(Views, BroadcastDiagonalAndStrided) {
  const Tensor rows = x.select(0, 0).broadcast_to({2, 3});
  EXPECT_TRUE(holds(rows, {2, 3}, {1, 2, 3, 1, 2, 3}));
  EXPECT_EQ(rows.strides(), (Strides{0, 1}));
  EXPECT_NE(rows.id(), x.id());
  EXPECT_TRUE(holds(x.diagonal(1), {2}, {2, 6}));
  EXPECT_TRUE(holds(x.diagonal(-1), {1}, {0}));
  EXPECT_TRUE(holds(x.diagonal(INT64_MIN), {0}, {}));
  EXPECT_TRUE(holds(x.as_strided({3}, {-2}, 5), {3}, {6, 0, 2}));
  EXPECT_TRUE(holds(x.select(0, 1).as_strided({2}, {-3}), {2}, {0, 1}));
}

TEST_P(Views, SeeEachOthersWrites) {
  x.t().flip(0).select(0, 0).assign(0);
  EXPECT_TRUE(holds(x, {2, 3}, {1, 2, 0, 0, 5, 0}));
}

TEST_P(Views, Pad) {
  const Tensor row = x.select(0, 1);
  EXPECT_TRUE(holds(pad(row, {{1, 2}}, PadMode::constant, 9), {6}, {9, 0, 5, 6, 9, 9}));
  EXPECT_TRUE(holds(pad(row, {{5, 0}}, PadMode::reflect), {8}, {5, 0, 5, 6, 5, 0, 5, 6}));
  EXPECT_TRUE(holds(pad(row, {{0, 4}}, PadMode::wrap), {7}, {0, 5, 6, 0, 5, 6, 0}));
  EXPECT_TRUE(holds(pad(row, {{2, 1}}, PadMode::edge), {6}, {0, 0, 0, 5, 6, 6}));
  EXPECT_TRUE(holds(pad_to(row, {2, 4}, 8), {2, 4}, {0, 5, 6, 8, 8, 8, 8, 8}));
}

TEST_P(Views, ShapeOf) {
  EXPECT_TRUE(holds(shape_of(x.t()), {2}, {3, 2}));
  EXPECT_EQ(shape_of(x).dtype(), DType::int32);
  EXPECT_EQ(shape_of(x, DType::int64).dtype(), DType::int64);
}

INSTANTIATE_TEST_SUITE_P(Dtypes, Views, ::testing::ValuesIn(all_dtypes), dtype_name);

class ViewGradients : public ::testing::TestWithParam<DType> {
 protected:
  static Tensor gradient(Tensor (*function)(const Tensor&)) {
    const Tensor x = leaf({1, 2, 3, 4, 5, 6}, {2, 3}, GetParam());
    function(x).backward();
    return grad_of(x);
  }
};

TEST_P(ViewGradients, FollowTheElements) {
  using X = const Tensor&;
  EXPECT_TRUE(holds(gradient([](X x) { return x.t().reshape({6}); }), {2, 3}, Values(6, 1)));
  EXPECT_TRUE(holds(gradient([](X x) { return x.slice(1, 0, 3, 2); }), {2, 3}, {1, 0, 1, 1, 0, 1}));
  EXPECT_TRUE(holds(gradient([](X x) { return sum(x.unfold(1, 2)); }), {2, 3}, {1, 2, 1, 1, 2, 1}));
  EXPECT_TRUE(holds(gradient([](X x) { return x.broadcast_to({5, 2, 3}); }), {2, 3}, Values(6, 5)));
  EXPECT_TRUE(holds(gradient([](X x) { return x * x.flip(0); }), {2, 3}, {8, 10, 12, 2, 4, 6}));
  EXPECT_TRUE(holds(gradient([](X x) { return matmul(x.t(), x); }), {2, 3}, {12, 12, 12, 30, 30, 30}));
  EXPECT_TRUE(holds(gradient([](X x) { return x.select(0, 0).broadcast_to({4, 3}).as_strided({2}, {1}); }), {2, 3},
                    {1, 1, 0, 0, 0, 0}));
}

INSTANTIATE_TEST_SUITE_P(Dtypes, ViewGradients, ::testing::ValuesIn(floating_dtypes), dtype_name);

}  // namespace
}  // namespace tenslet::testing
