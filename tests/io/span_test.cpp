#include <tenslet/span.h>

#include <array>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

TEST(Span, IsBorrowedWithNoCopy) {
  std::array<int, 6> values{1, 2, 3, 4, 5, 6};
  Tensor x = borrow(std::span(values), {2, -1});
  EXPECT_TRUE(holds(x, {2, 3}, {1, 2, 3, 4, 5, 6}));
  x += 1;
  EXPECT_EQ(values[5], 7);
  EXPECT_TRUE(borrow(std::span<const int>(values)).is_read_only());
  EXPECT_TRUE(holds(borrow(std::span<float>()), {0}, {}));
  EXPECT_ERROR(ShapeError, "borrow", borrow(std::span(values), {4}));
}

TEST(Span, CoversAContiguousTensor) {
  const Tensor x = make({1, 2, 3, 4, 5, 6}, {2, 3});
  const std::uint64_t version = x.version();
  EXPECT_EQ(as_span<const float>(x).size(), 6U);
  EXPECT_EQ(x.version(), version);
  for (float& value : as_span<float>(x.select(0, 1))) value = -value;
  EXPECT_TRUE(holds(x, {2, 3}, {1, 2, 3, -4, -5, -6}));
  EXPECT_GT(x.version(), version);
}

TEST(Span, IsRefusedWhereItWouldBeWrong) {
  const Tensor x = make({1, 2, 3, 4}, {2, 2});
  const std::uint64_t version = x.version();
  const float constant = 1;
  EXPECT_ERROR(ShapeError, "as_span: expected a contiguous tensor", as_span<float>(x.t()));
  EXPECT_ERROR(DTypeError, "as_span: expected a tensor of float64, got float32", as_span<double>(x));
  EXPECT_ERROR(ArgumentError, "read-only", as_span<float>(borrow(&constant, {})));
  EXPECT_ERROR(AutogradError, "as_span", as_span<float>(leaf({1})));
  EXPECT_EQ(x.version(), version);
}

}  // namespace
}  // namespace tenslet::testing
