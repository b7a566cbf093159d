#include "support/checks.h"

namespace tenslet::testing {
namespace {

class Errors : public ::testing::Test {
 protected:
  void TearDown() override {
    EXPECT_TRUE(holds(x, {2, 3}, {1, 2, 3, 4, 5, 6}));
    EXPECT_EQ(x.version(), 0U);
  }

  Tensor x = make({1, 2, 3, 4, 5, 6}, {2, 3});
};

TEST_F(Errors, Axes) {
  EXPECT_ERROR(IndexError, "sum: axis 2 is out of range; expected one from -2 to 1", sum(x, 2));
  EXPECT_ERROR(IndexError, "mean: axis 0 is given twice", mean(x, {0, -2}));
  EXPECT_ERROR(IndexError, "flip: axis 1 is given twice", x.flip({1, -1}));
  EXPECT_ERROR(IndexError, "permute: expected 2 axes", x.permute({0}));
  EXPECT_ERROR(IndexError, "transpose: axis -3", x.transpose(0, -3));
  EXPECT_ERROR(IndexError, "squeeze: axis 2", x.squeeze(2));
  EXPECT_ERROR(IndexError, "unsqueeze: axis 3", x.unsqueeze(3));
  EXPECT_ERROR(IndexError, "diagonal: axis 0 is given twice", x.diagonal(0, 0, 0));
  EXPECT_ERROR(IndexError, "softmax: axis 5", softmax(x, 5));
  EXPECT_ERROR(IndexError, "concat: axis 2", concat({x, x}, 2));
  EXPECT_ERROR(IndexError, "no axes", sum(x).slice(0));
}

TEST_F(Errors, Indices) {
  EXPECT_ERROR(IndexError, "select: index 3 is out of range for axis 1, of extent 3", x.select(1, 3));
  EXPECT_ERROR(IndexError, "index: index -4 is out of range for axis 1", x.index({0, newaxis, -4}));
  EXPECT_ERROR(IndexError, "at most 2 indices", x.index({0, 0, 0}));
  EXPECT_ERROR(IndexError, "one ellipsis", x.index({ellipsis, ellipsis}));
  EXPECT_ERROR(IndexError, "take: index 2 is out of range for axis 0, of extent 2", take(x, tensor({0, 2}), 0));
  EXPECT_ERROR(IndexError, "18446744073709551615", take(x, tensor({UINT64_MAX})));
  EXPECT_ERROR(IndexError, "extent 0", take(ones({0}), tensor({0})));
  EXPECT_ERROR(IndexError, "index_add: index 7", index_add(x, tensor({7}), ones({1, 3})));
}

TEST_F(Errors, Shapes) {
  EXPECT_ERROR(ShapeError, "add: cannot broadcast shape [2, 3] with [2]", x + ones({2}));
  EXPECT_ERROR(ShapeError, "matmul: cannot multiply shape [2, 3] by [2, 3]", matmul(x, x));
  EXPECT_ERROR(ShapeError, "matmul: cannot multiply shape [2, 3] by [2]", matmul(x, ones({2})));
  EXPECT_ERROR(ShapeError, "batch axes", matmul(ones({2, 1, 1}), ones({3, 1, 1})));
  EXPECT_ERROR(ShapeError, "at most one -1", x.reshape({-1, -1}));
  EXPECT_ERROR(ShapeError, "multiple of 4", x.reshape({4, -1}));
  EXPECT_ERROR(ShapeError, "ambiguous", ones({0}).reshape({0, -1}));
  EXPECT_ERROR(ShapeError, "step", x.slice(0, 0, 1, 0));
  EXPECT_ERROR(ShapeError, "window size", x.unfold(0, 3));
  EXPECT_ERROR(ShapeError, "positive step", x.unfold(0, 1, 0));
  EXPECT_ERROR(ShapeError, "cannot broadcast [2, 3] to [3]", x.broadcast_to({3}));
  EXPECT_ERROR(ShapeError, "a stride for each axis", x.as_strided({2}, {1, 1}));
  EXPECT_ERROR(ShapeError, "outside the storage", x.as_strided({7}, {1}));
  EXPECT_ERROR(ShapeError, "concat", concat({x, x.t()}));
  EXPECT_ERROR(ShapeError, "concat", concat({}));
  EXPECT_ERROR(ShapeError, "stack", stack({x, x.t()}));
  EXPECT_ERROR(ShapeError, "equal parts", split(x, 2, 1));
  EXPECT_ERROR(ShapeError, "decrease", split(x, {2, 1}, 1));
  EXPECT_ERROR(ShapeError, "squeeze", squeeze(x, {0}));
  EXPECT_ERROR(ShapeError, "pad_to", pad_to(x, {2, 2}));
  EXPECT_ERROR(ShapeError, "pad_to", pad_to(x, {9}));
  EXPECT_ERROR(ShapeError, "negative", pad(x, {{-1, 0}}));
  EXPECT_ERROR(ShapeError, "empty", pad(ones({0}), {{1, 0}}, PadMode::edge));
  EXPECT_ERROR(ShapeError, "max: expected at least one element", max(ones({0, 2}), 0));
  EXPECT_ERROR(ShapeError, "argmin", argmin(ones({0})));
  EXPECT_ERROR(ShapeError, "item", x.item());
  EXPECT_ERROR(ShapeError, "in place", x += ones({2, 2, 3}));
  EXPECT_ERROR(ShapeError, "assign", x.assign(ones({2})));
}

TEST_F(Errors, Sizes) {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  Shape deep;
  deep.resize(32, 1);
  EXPECT_ERROR(ShapeError, "at most 32 axes", ones(deep).unsqueeze(0));
  EXPECT_ERROR(ShapeError, "negative", zeros({2, -3}));
  EXPECT_ERROR(ShapeError, "overflows", empty({huge, huge}));
  EXPECT_ERROR(ShapeError, "overflows", empty({0, huge, huge}));
  EXPECT_ERROR(ShapeError, "overflows", x.broadcast_to({huge, huge, 2, 3}));
  EXPECT_ERROR(ShapeError, "overflows", sum(x).broadcast_to({huge, 1}) + sum(x).broadcast_to({huge}));
  EXPECT_ERROR(ShapeError, "overflows", x.reshape({huge, huge, -1}));
  EXPECT_ERROR(ShapeError, "overflow", x.as_strided({3}, {INT64_MAX}));
  EXPECT_ERROR(ShapeError, "overflow", x.as_strided({1}, {INT64_MIN}));
  EXPECT_ERROR(ShapeError, "overflow", pad(x, {{INT64_MAX, INT64_MAX}}));
  EXPECT_ERROR(ShapeError, "overflows", arange(INT64_MIN, INT64_MAX));
  EXPECT_ERROR(ShapeError, "overflows", arange(1e300));
  EXPECT_ERROR(ShapeError, "ask for int64", shape_of(sum(x).broadcast_to({huge})));
  EXPECT_ERROR(std::bad_alloc, "out of memory", empty({huge, 1 << 18}));
}

TEST_F(Errors, Dtypes) {
  const Tensor bytes = x.astype(DType::uint8);
  EXPECT_ERROR(DTypeError, "add: no dtype holds both uint64 and int8; cast",
               x.astype(DType::uint64) + x.astype(DType::int8));
  EXPECT_ERROR(DTypeError, "bitwise_and: expected bool or an integer dtype, got float32", x &= 1);
  EXPECT_ERROR(DTypeError, "300 is out of range for uint8", bytes + 300);
  EXPECT_ERROR(DTypeError, "-1 is out of range for uint8", full({1}, -1, DType::uint8));
  EXPECT_ERROR(DTypeError, "float32 result in place", bytes.copy() /= 2);
  EXPECT_ERROR(DTypeError, "initial value", max(bytes, all_axes, {.initial = 2.5}));
  EXPECT_ERROR(DTypeError, "bool condition", where(x, x, x));
  EXPECT_ERROR(DTypeError, "integer indices", take(x, x));
  EXPECT_ERROR(DTypeError, "requires_grad", bytes.copy().set_requires_grad());
  EXPECT_ERROR(DTypeError, "as_view", x.as_view<double>());
}

TEST_F(Errors, OtherArguments) {
  EXPECT_ERROR(ArgumentError, "default-constructed", Tensor() + x);
  EXPECT_ERROR(ArgumentError, "finite", arange(NAN));
  EXPECT_ERROR(ArgumentError, "set_num_threads", set_num_threads(0));
  EXPECT_ERROR(ArgumentError, "baseline", set_simd_target("mmx"));
  Generator generator(1);
  EXPECT_ERROR(ArgumentError, "uniform", random::uniform(2, 1, {}, {.generator = &generator}));
  EXPECT_ERROR(ArgumentError, "normal", random::normal(0, -1, {}, {.generator = &generator}));
  EXPECT_ERROR(ArgumentError, "integers", random::integers(1, 1, {}, {.generator = &generator}));
  EXPECT_EQ(generator.draws(), 0U);
}

}  // namespace
}  // namespace tenslet::testing
