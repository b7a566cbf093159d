// concat and pad.

#include "backends/gpu/compared.h"

namespace tenslet::testing {
namespace {

using GpuAssembly = GpuComparison;

TEST_P(GpuAssembly, JoinsEveryLayout) {
  for (const DType dtype : dtypes({DType::float32, DType::uint8})) {
    for (const std::int64_t width : {64, 33}) {
      TensorList parts{drawn({150, width}, dtype)};
      for (const Layout layout : all_layouts) parts.push_back(drawn({150, width}, dtype, layout));
      for (const std::int64_t axis : {0, 1}) {
        EXPECT_TRUE(matches([&](In in) { return concat(in, axis); }, parts)) << dtype << width << axis;
        EXPECT_TRUE(matches([&](In in) { return concat({in[0], in[1]}, axis); }, parts)) << dtype << width << axis;
      }
    }
  }
  EXPECT_TRUE(matches([](In in) { return concat(in); }, {drawn({5}), drawn({0}), drawn({7}, DType::float16)}));
}

TEST_P(GpuAssembly, JoinsManyTensorsInFewLaunches) {
  const Tensor whole = drawn({300, 3});
  const Tensor moved = there(whole);
  TensorList parts;
  for (std::int64_t row = 300; row-- > 0;) parts.push_back(moved.select(0, row));
  const std::int64_t launches = gpu.counts.launches;
  const Tensor joined = stack(parts, 1);
  EXPECT_LE(gpu.counts.launches - launches, 25);
  EXPECT_TRUE(agrees(joined.cpu(), whole.flip(0).t()));
}

TEST_P(GpuAssembly, PadsInEveryMode) {
  for (const PadMode mode : {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::wrap}) {
    const auto padded = [&](In in) { return pad(in[0], {{0, 0}, {2, 47}, {25, 1}, {0, 0}}, mode, 7); };
    EXPECT_TRUE(matches(padded, {drawn({2, 20, 9, 8})}));
    EXPECT_TRUE(matches(padded, {drawn({2, 1, 9, 3}, DType::float32, Layout::reversed)}));
  }
  EXPECT_TRUE(matches([](In in) { return pad(in[0], {{1, 2}}, PadMode::constant, 7); }, {drawn({0, 3})}));
  EXPECT_TRUE(matches([](In in) { return pad(in[0], {{1, 2}}); }, {drawn({1030, 1030}, DType::int8)}));
}

ON_EVERY_GPU(GpuAssembly);

}  // namespace
}  // namespace tenslet::testing
