// Operands large enough for tiles, packing and threads, which the op table's small ones do not reach.

#include <numeric>

#include "support/finite_differences.h"

namespace tenslet::testing {
namespace {

/// Checks a function against the reference on every target, and that the thread count changes no bit.
void check(const TensorFunction& function, const TensorList& inputs, double ulps) {
  const Settings settings;
  KernelRegistry::global().prefer("reference");
  const TensorList expected = function(inputs);
  KernelRegistry::global().prefer("simd");
  for (const std::string_view target : simd_targets()) {
    set_simd_target(target);
    set_num_threads(1);
    const TensorList alone = function(inputs);
    set_num_threads(3);
    const TensorList shared = function(inputs);
    for (std::size_t output = 0; output < expected.size(); ++output) {
      const DType dtype = expected[output].dtype();
      SCOPED_TRACE(::testing::Message() << target << ", output " << output << " for " << inputs[0].dtype()
                                        << inputs[0].shape() << inputs[0].strides() << " and " << inputs.back().shape()
                                        << inputs.back().strides());
      ASSERT_TRUE(agrees(alone[output], expected[output], (itemsize(dtype) == 2 ? 1 : ulps) * epsilon(dtype)));
      ASSERT_TRUE(agrees(shared[output], alone[output]));
    }
  }
}

Tensor shuffled_axes(const Shape& shape, DType dtype, const Domain& domain, std::mt19937_64& random) {
  Axes order = shape;
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  Shape stored = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) stored[static_cast<std::size_t>(order[axis])] = shape[axis];
  return random_tensor(stored, dtype, all_layouts[random() % all_layouts.size()], domain, random).permute(order);
}

const std::vector<Shape> shapes{{70'001},       {301, 259},         {20'011, 3}, {2, 33'003},
                                {3, 97, 83, 4}, {5, 6, 7, 4, 8, 9}, {1201, 40}};

class LargeOperands : public ::testing::TestWithParam<DType> {
 protected:
  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam())};
};

TEST_P(LargeOperands, Concatenation) {
  for (const Shape& shape : {Shape{20'011, 3}, Shape{3, 47, 53, 7}}) {
    const auto draw = [&] { return shuffled_axes(shape, GetParam(), {}, random_); };
    check(
        [](const TensorList& in) {
          return TensorList{concat({in[0], in[1].slice(-1, 1), in[0].slice(-1, 0, 0), in[0]}, -1)};
        },
        {random_contiguous(shape, GetParam(), {}, random_), draw()}, 0);
  }
}

TEST_P(LargeOperands, CopiesAndElementwiseOps) {
  for (const Shape& shape : shapes) {
    const auto draw = [&] { return shuffled_axes(shape, GetParam(), {}, random_); };
    check(
        [](const TensorList& in) {
          Tensor updated = in[0].t().copy().t().flip();
          updated *= in[1];
          return TensorList{in[0].copy(), in[1].astype(is_complex(in[1].dtype()) ? DType::complex64 : DType::float32),
                            where(real(in[0]) > real(in[1]), in[0], in[1].select(0, 1)), updated};
        },
        {draw(), draw()}, 0);
  }
}

TEST_P(LargeOperands, ReductionsAndScans) {
  for (const Shape& shape : shapes) {
    const auto axis = static_cast<std::int64_t>(random_() % shape.size());
    const AxisSelection axes = random_() % 3 == 0 ? AxisSelection(all_axes) : AxisSelection(axis);
    check(
        [&](const TensorList& in) {
          return TensorList{sum(in[0], axes),
                            var(in[0], axes),
                            argmax(real(in[0]), axes),
                            min(real(in[0]), axes),
                            cumulative_sum(in[0], axis),
                            log_softmax(real(in[0]), axis)};
        },
        {shuffled_axes(shape, GetParam(), {0, 1}, random_)}, 64);
  }
}

TEST_P(LargeOperands, Products) {
  const DType dtype = GetParam() == DType::boolean ? DType::int8 : GetParam();
  const std::vector<std::array<Shape, 2>> products{
      {{{23, 401}, {401, 70}}},      {{{2, 90}, {90, 1100}}},   {{{530, 70}, {70, 3}}}, {{{1, 5000}, {5000, 5}}},
      {{{3, 1, 13, 9}, {4, 9, 65}}}, {{{5, 20, 33}, {33, 17}}}, {{{600, 3}, {3, 290}}}};
  for (const auto& [left, right] : products) {
    check([](const TensorList& in) { return TensorList{matmul(in[0], in[1])}; },
          {shuffled_axes(left, GetParam(), {0, 1}, random_), shuffled_axes(right, dtype, {0, 1}, random_)}, 64);
  }
}

TEST_P(LargeOperands, Selections) {
  for (const Shape& shape : {Shape{70'001}, Shape{301, 259}, Shape{20'011, 3}, Shape{30, 17, 40}}) {
    const auto axis = static_cast<std::int64_t>(random_() % shape.size());
    const std::int64_t extent = shape[static_cast<std::size_t>(axis)];
    Generator source(random_());
    const Tensor list = random::integers(-extent, extent, {extent + 5}, {.generator = &source});
    const Tensor paired = random::integers(0, extent, shape, {DType::int32, &source});
    const Tensor mask = rand(shape, {.generator = &source}) < 0.3;
    check(
        [&](const TensorList& in) {
          const Tensor taken = take(in[0], list, axis);
          return TensorList{taken,
                            index_add(in[1], list, taken, axis),
                            gather(in[0], paired, axis),
                            scatter(in[0], paired, in[1], axis),
                            in[0](mask),
                            nonzero(mask).back()};
        },
        {shuffled_axes(shape, GetParam(), {0, 1}, random_), shuffled_axes(shape, GetParam(), {0, 1}, random_)}, 4);
  }
}

INSTANTIATE_TEST_SUITE_P(Dtypes, LargeOperands, ::testing::ValuesIn(all_dtypes), dtype_name);

TEST(HugeOperands, WorkPastTwoBillionElements) {
  constexpr std::int64_t size = (std::int64_t{1} << 31) + 5;
  const Tensor x = zeros({size}, DType::uint8);
  x.select(0, -2).assign(7);
  EXPECT_EQ(argmax(x).item<std::int64_t>(), size - 2);
  EXPECT_TRUE(holds(x.slice(0, 3, std::nullopt, std::int64_t{1} << 31) + 1, {2}, {1, 8}));
}

}  // namespace
}  // namespace tenslet::testing
