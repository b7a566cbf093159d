#include <limits>

#include "base/cast.h"
#include "support/checks.h"
#include "tenslet/op_attributes.h"

namespace tenslet::testing {
namespace {

TEST(Promotion, FollowsTheTable) {
  using enum DType;
  const std::vector<std::array<DType, 3>> rows{
      {boolean, uint8, uint8},      {uint8, int8, int16},         {uint16, int8, int32},
      {uint32, int32, int64},       {uint8, int32, int32},        {uint64, uint8, uint64},
      {int64, float16, float16},    {uint64, bfloat16, bfloat16}, {float16, bfloat16, float32},
      {bfloat16, float64, float64}, {boolean, float32, float32}};
  for (const auto& [first, second, result] : rows) {
    EXPECT_EQ(promote_types(first, second), result);
    EXPECT_EQ(promote_types(second, first), result);
  }
  EXPECT_THROW(promote_types(uint64, int8), DTypeError);
}

TEST(Promotion, AScalarNeverWidensItsOwnKind) {
  EXPECT_EQ((ones({1}, DType::int8) + 1).dtype(), DType::int8);
  EXPECT_EQ((ones({1}, DType::float16) * 1e-3).dtype(), DType::float16);
  EXPECT_EQ((ones({1}, DType::int8) + 1.5).dtype(), DType::float32);
  EXPECT_EQ((ones({1}, DType::boolean) + 1).dtype(), DType::int64);
  EXPECT_TRUE(holds(ones({1}, DType::uint8) / 512, {1}, {0x1p-9}));
}

/// Each finite value converts to float and back unchanged, and the floats on either side of the midpoint to the next
/// value round to the nearer one, with the midpoint itself going to the even one.
template <class Half>
void check_every_value(std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits < infinity; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const double value = Half::from_bits(bits);
    const double gap =
        next < infinity ? Half::from_bits(next) - value : value - Half::from_bits(static_cast<std::uint16_t>(bits - 1));
    const double middle = value + gap / 2;
    ASSERT_EQ(detail::cast<Half>(-value).bits(), bits | 0x8000U);
    ASSERT_EQ(detail::cast<Half>(middle).bits(), bits % 2 == 0 ? bits : next);
    ASSERT_EQ(detail::cast<Half>(std::nextafter(middle, 0)).bits(), bits);
    ASSERT_EQ(detail::cast<Half>(std::nextafter(middle, HUGE_VAL)).bits(), next);
  }
  EXPECT_EQ(detail::cast<Half>(1e300).bits(), infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7F80'0001U)))));
}

TEST(SixteenBitFloats, RoundOnceToNearestEven) {
  check_every_value<Float16>(0x7C00);
  check_every_value<BFloat16>(0x7F80);
  EXPECT_EQ(Float16::from_bits(1), 0x1p-24F);
  EXPECT_EQ(Float16::from_bits(0x7BFF), 65504);
  EXPECT_EQ(detail::cast<BFloat16>((std::int64_t{257} << 54) + 1), 0x102p54F);
}

TEST(Casts, SaturateFloatsIntoIntegers) {
  EXPECT_EQ(detail::cast<std::int64_t>(0x1p63), INT64_MAX);
  EXPECT_EQ(detail::cast<std::int64_t>(-0x1p64F), INT64_MIN);
  EXPECT_EQ(detail::cast<std::uint64_t>(0x1p63), std::uint64_t{1} << 63U);
  EXPECT_EQ(detail::cast<std::uint8_t>(-0.9), 0);
  EXPECT_EQ(detail::cast<std::uint8_t>(255.9F), 255);
  EXPECT_EQ(detail::cast<std::int32_t>(NAN), 0);
}

TEST(Attributes, CompareAndHashByValue) {
  const Attributes first = ReduceAttributes{Axes{0, 2}, true};
  const Attributes copy = first;  // NOLINT(performance-unnecessary-copy-initialization)
  EXPECT_EQ(first, copy);
  EXPECT_EQ(first.hash(), copy.hash());
  EXPECT_FALSE(first == Attributes(ReduceAttributes{Axes{0, 1}, true}));
  EXPECT_FALSE(Attributes(AxisAttributes{}) == Attributes());
  EXPECT_EQ(first.to_string(), "([0, 2], true, 0.0)");
  EXPECT_ERROR(ArgumentError, "AxisAttributes", first.as<AxisAttributes>());
}

}  // namespace
}  // namespace tenslet::testing
