// Ranges, and random numbers with the CPU's bits.

#include <tenslet/nn.h>
#include <tenslet/nn/dense_attributes.h>
#include <tenslet/op_attributes.h>

#include "backends/gpu/compared.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

class GpuGenerate : public GpuComparison {
 protected:
  GpuGenerate() { nn::register_ops(); }

  AssertionResult draws_alike(const char* op, const RandomAttributes& attributes, In inputs = {},
                              double tolerance = 0) {
    return matches([&](In in) { return run(op, attributes, in)[0]; }, inputs, tolerance);
  }

  static constexpr std::uint64_t seed = UINT64_MAX - 5;
  static constexpr std::uint64_t draw = (1ULL << 40U) + 2;
};

TEST_P(GpuGenerate, CountsAsTheCpuDoes) {
  EXPECT_TRUE(matches([](In) { return arange(900, -5, -3); }, {}));
  EXPECT_TRUE(matches([](In) { return arange(-1, 70, 0.1); }, {}));
  EXPECT_TRUE(matches([](In in) { return shape_of(in[0]); }, {drawn({3, 0, 5})}));
}

TEST_P(GpuGenerate, DrawsTheCpusFloats) {
  for (const DType dtype : dtypes({DType::float32, DType::float16, DType::float64}, is_floating)) {
    EXPECT_TRUE(draws_alike("uniform", {{7, 431}, dtype, -1.3, 2.1, seed, draw})) << dtype;
    // The CPU rounds the angle, which is up to 2 pi, and a radius of up to 6 multiplies that error.
    const double tolerance = (itemsize(dtype) == 2 ? 1 : 24) * epsilon(dtype);
    EXPECT_TRUE(draws_alike("normal", {{7, 431}, dtype, 0.5, 1, seed, draw}, {}, tolerance)) << dtype;
  }
}

TEST_P(GpuGenerate, DrawsTheCpusIntegers) {
  EXPECT_TRUE(draws_alike("integers", {{999}, DType::int8, -100, 27, seed, draw}));
  EXPECT_TRUE(draws_alike("integers", {{999}, DType::int64, INT64_MIN, INT64_MAX, seed, draw}));
  EXPECT_TRUE(draws_alike("integers", {{999}, DType::uint64, 3, UINT64_MAX - 77, seed, draw}));
  for (const std::int64_t count : {1, 2, 100, 9000})
    EXPECT_TRUE(draws_alike("permutation", {{count}, DType::int64, 0, 0, seed, draw})) << count;
}

TEST_P(GpuGenerate, FollowsACounter) {
  const Tensor counter = counter_of(seed, draw);
  const Tensor backward = counter.flip().copy().flip();
  EXPECT_TRUE(draws_alike("uniform", {{50}, DType::float32, 0, 1, 7, 2}, {backward}));
  EXPECT_TRUE(draws_alike("normal", {{50}, DType::float32, 0, 1, 7, 2}, {counter}, 24 * epsilon(DType::float32)));
  EXPECT_TRUE(draws_alike("integers", {{50}, DType::uint32, 0, 90, 7, 2}, {counter}));
  EXPECT_TRUE(draws_alike("permutation", {{50}, DType::int64, 0, 0, 7, 2}, {counter}));
  EXPECT_TRUE(
      matches([](In in) { return run("dropout", DropoutAttributes{0.4, 7, 2}, in)[0]; }, {drawn({50}), counter}));
}

TEST_P(GpuGenerate, DropsTheCpusElements) {
  const auto dropped = [](In in) { return run("dropout", DropoutAttributes{0.4, seed, draw}, in)[0]; };
  EXPECT_TRUE(matches(dropped, {drawn({130, 128}, DType::bfloat16)}));
  EXPECT_TRUE(matches(dropped, {drawn({130, 129})}));
  EXPECT_TRUE(matches(dropped, {drawn({130, 128}, DType::float32, Layout::transposed)}));
}

ON_EVERY_GPU(GpuGenerate);

}  // namespace
}  // namespace tenslet::testing
