// Small inputs that other tensor libraries have got wrong.

#include "support/checks.h"

namespace tenslet::testing {
namespace {

TEST(KnownCases, Views) {
  const Tensor grid = arange(51).reshape({17, 3});
  Tensor reversed = grid;
  for (int time = 0; time < 4; ++time) reversed = reversed.index({Slice{.step = -1}});
  EXPECT_TRUE(agrees(reversed.copy(), grid));

  EXPECT_TRUE(holds(arange(16).as_strided({4}, {-2}, 8), {4}, {8, 6, 4, 2}));
  EXPECT_ERROR(ShapeError, "outside the storage", arange(16).as_strided({4}, {-42}, 8));
  EXPECT_TRUE(holds(make({1, 2, 3, 4}, {2, 2}).t().flatten(), {4}, {1, 3, 2, 4}));
  EXPECT_TRUE(holds(sum(arange(24.0).reshape({2, 3, 4}).permute({2, 0, 1})), {}, {276}));
  EXPECT_TRUE(holds(arange(6).flip().slice(0, 1, std::nullopt, 2), {3}, {4, 2, 0}));
  EXPECT_TRUE(holds(pad(make({1, 2}, {1, 2}), {{0, 0}, {2, 0}}, PadMode::reflect), {1, 4}, {1, 2, 1, 2}));
}

TEST(KnownCases, EmptyProducts) {
  EXPECT_TRUE(holds(matmul(ones({0, 3}), ones({3, 2})), {0, 2}, {}));
  EXPECT_TRUE(holds(matmul(ones({2, 0}), ones({0, 3})), {2, 3}, Values(6, 0)));
}

TEST(KnownCases, Overlap) {
  Tensor a = arange(4).reshape({2, 2});
  a += a.t();
  EXPECT_TRUE(holds(a, {2, 2}, {0, 3, 3, 6}));

  const Tensor one = ones({});
  EXPECT_ERROR(ShapeError, "overlap", one.broadcast_to({3}) += 1);
  EXPECT_TRUE(holds(one, {}, {1}));
}

TEST(KnownCases, Gradients) {
  const Tensor x = leaf({1});
  const Tensor twice = tensor({0, 0});
  EXPECT_TRUE(holds(grad(x.broadcast_to({100}).select(0, 0), {x})[0], {1}, {1}));
  EXPECT_TRUE(holds(grad(take(x, twice).select(0, 0), {x})[0], {1}, {1}));
  EXPECT_TRUE(holds(grad(sum(take(x, twice)), {x})[0], {1}, {2}));

  const Tensor pair = leaf({5, 6});
  EXPECT_TRUE(holds(grad(sum(concat({ones({2}), pair}) * make({1, 2, 3, 4})), {pair})[0], {2}, {3, 4}));
  const Tensor five = leaf({1, 2, 3, 4, 5});
  EXPECT_TRUE(holds(grad(sum(five.unfold(0, 3)), {five})[0], {5}, {1, 2, 3, 2, 1}));
}

TEST(KnownCases, GradientsAtZero) {
  const Tensor x = leaf({0, 2, 3});
  const Tensor slope = grad(prod(x), {x}, {.create_graph = true})[0];
  EXPECT_TRUE(holds(slope, {3}, {6, 0, 0}));
  EXPECT_TRUE(holds(grad(slope, {x})[0], {3}, {5, 3, 2}));

  const Tensor origin = leaf({0, 0});
  for (const double ord : {0.5, 1.0, 2.0, 3.0, HUGE_VAL}) {
    EXPECT_TRUE(holds(grad(vector_norm(origin, all_axes, {.ord = ord}), {origin})[0], {2}, {0, 0})) << ord;
  }
  EXPECT_TRUE(holds(grad(tenslet::std(origin), {origin})[0], {2}, {0, 0}));
  EXPECT_TRUE(holds(grad(pow(origin, 0), {origin})[0], {2}, {0, 0}));
  EXPECT_TRUE(holds(grad(max(origin), {origin})[0], {2}, {0.5, 0.5}));
}

TEST(KnownCases, GatesHaveGradientsAtInfinity) {
  const Tensor x = leaf({-HUGE_VAL, HUGE_VAL});
  for (const Tensor& y : {silu(x), gelu(x), gelu(x, GeluApproximation::tanh)})
    EXPECT_TRUE(holds(grad(y, {x})[0], {2}, {0, 1}));
}

TEST(KnownCases, SixteenBitFloatsAccumulateWider) {
  const Tensor many = ones({3000, 115}, DType::float16);
  EXPECT_TRUE(holds(sum(many, 0), {115}, Values(115, 3000)));
  EXPECT_TRUE(holds(mean(many), {}, {1}));
  EXPECT_TRUE(holds(cumulative_sum(many, 0).index({-1, 0}), {}, {3000}));
  EXPECT_TRUE(
      holds(matmul(ones({2, 1024}, DType::bfloat16), ones({1024, 2}, DType::bfloat16)), {2, 2}, Values(4, 1024)));

  const Tensor one = leaf({1}, {1}, DType::bfloat16);
  EXPECT_TRUE(holds(grad(take(one, zeros({1024}, DType::int64)), {one})[0], {1}, {1024}));
  const Tensor long_row = ones({1 << 17}, DType::float16).set_requires_grad();
  EXPECT_TRUE(holds(grad(mean(long_row), {long_row})[0].select(0, 0), {}, {0x1p-17}));
}

TEST(KnownCases, LongFloatSumsDoNotStall) {
  const Tensor many = ones({}).broadcast_to({1 << 25});
  EXPECT_TRUE(holds(sum(many), {}, {1 << 25}));
  // Added up as floats throughout, these would be off in the fourth digit.
  EXPECT_NEAR(sum(full({1 << 24}, 0.1F)).item<double>(), double{0.1F} * (1 << 24), 8);
  EXPECT_TRUE(holds(var(make({1e7, 1e7 + 1, 1e7 + 2, 1e7 + 3})), {}, {1.25}));
  EXPECT_TRUE(holds(vector_norm(make({0x3p100, 0x4p100})), {}, {0x5p100}));
}

TEST(KnownCases, NanWins) {
  const Tensor x = make({3, NAN, 1, 5});
  EXPECT_TRUE(holds(max(x), {}, {NAN}));
  EXPECT_TRUE(holds(argmax(x), {}, {1}));
  EXPECT_TRUE(holds(argmin(x), {}, {1}));
  EXPECT_TRUE(holds(maximum(x, 4), {4}, {4, NAN, 4, 5}));
  EXPECT_TRUE(holds(minimum(4, x), {4}, {3, NAN, 1, 4}));
  EXPECT_TRUE(holds(relu(x), {4}, {3, NAN, 1, 5}));
}

TEST(KnownCases, IntegersRaiseNoSignal) {
  const Tensor least = full({1}, INT32_MIN, DType::int32);
  EXPECT_TRUE(holds(least % -1, {1}, {0}));
  EXPECT_TRUE(holds(floor_divide(least, -1), {1}, {INT32_MIN}));
  EXPECT_TRUE(holds(floor_divide(full({1}, INT64_MIN), -1), {1}, {-0x1p63}));
  EXPECT_TRUE(holds(floor_divide(least, 0), {1}, {0}));
  EXPECT_TRUE(holds(make({NAN, 1e30, -1e30, -1.9}).astype(DType::int8), {4}, {0, 127, -128, -1}));
  for (const DType dtype : {DType::uint16, DType::uint32, DType::uint64}) {
    EXPECT_TRUE(agrees(ones({1}, dtype) ^ full({1}, 2, dtype), full({1}, 3, dtype)));
  }
}

TEST(KnownCases, ComparingWithAnIntegerOutOfRange) {
  const Tensor bytes = make({0, 255}, {2}, DType::uint8);
  EXPECT_TRUE(holds(bytes < 256, {2}, {1, 1}));
  EXPECT_TRUE(holds(bytes < 1e-60, {2}, {1, 0}));
  EXPECT_TRUE(holds(bytes == -1, {2}, {0, 0}));
  EXPECT_TRUE(holds(full({1}, 16777217) > 16777216.0, {1}, {1}));
}

}  // namespace
}  // namespace tenslet::testing
