#include "base/uniform_bounds.h"

#include <cstdint>

#include "tenslet/scalar.h"

namespace tenslet::detail {
namespace {

/// The value of a floating dtype that is nearest to `value`, moved by `steps` of -1, 0 or 1 to its neighbour.
double nearest(DType dtype, double value, int steps) {
  // This relies on a little-endian CPU: the element sits in the low bytes.
  std::uint64_t bits = 0;
  Scalar(value).store(dtype, &bits);
  const std::uint64_t sign = std::uint64_t{1} << static_cast<std::uint64_t>(8 * itemsize(dtype) - 1);
  const auto magnitude = static_cast<std::int64_t>(bits & ~sign);
  const std::int64_t rank = ((bits & sign) != 0 ? -magnitude : magnitude) + steps;
  bits = rank < 0 ? sign | static_cast<std::uint64_t>(-rank) : static_cast<std::uint64_t>(rank);
  return Scalar::load(dtype, &bits).as<double>();
}

}  // namespace

std::pair<double, double> uniform_bounds(DType dtype, double low, double high) {
  const double least = nearest(dtype, low, nearest(dtype, low, 0) < low ? 1 : 0);
  const double greatest = nearest(dtype, high, nearest(dtype, high, 0) >= high ? -1 : 0);
  if (least > greatest) return {nearest(dtype, low, 0), nearest(dtype, low, 0)};
  return {least, greatest};
}

}  // namespace tenslet::detail
