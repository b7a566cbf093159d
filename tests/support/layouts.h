#pragma once

#include <tenslet/tenslet.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace tenslet::testing {

enum class Layout : std::uint8_t { contiguous, transposed, reversed, stepped, inset, broadcast };

inline constexpr std::array all_layouts{Layout::contiguous, Layout::transposed, Layout::reversed,
                                        Layout::stepped,    Layout::inset,      Layout::broadcast};

/// The range that floating inputs are drawn from.
struct Domain {
  double low = -3;
  double high = 3;
  /// Sprinkles in zeros, infinities and NaN, and the ends of the integer range.
  bool extremes = false;
};

inline Scalar random_element(DType dtype, const Domain& domain, std::mt19937_64& random) {
  if (is_complex(dtype)) {
    const auto real = random_element(DType::float64, domain, random).as<double>();
    // The imaginary parts are centred on 0, so that a product of many numbers near 1 stays near 1.
    const double reach = (domain.high - domain.low) / 2;
    return std::complex(real, random_element(DType::float64, {-reach, reach, domain.extremes}, random).as<double>());
  }
  const std::uint64_t bits = random();
  const bool extreme = domain.extremes && bits % 16 == 0;
  if (is_floating(dtype)) {
    constexpr std::array<double, 7> specials{0.0, -0.0, 1, -1, HUGE_VAL, -HUGE_VAL, NAN};
    return extreme ? specials[(bits >> 8U) % specials.size()]
                   : domain.low + (domain.high - domain.low) * static_cast<double>(bits >> 11U) * 0x1p-53;
  }
  if (dtype == DType::boolean) return (bits & 256U) != 0;
  // A float saturates to the end of the range.
  if (extreme) return (bits & 256U) != 0 ? Scalar((bits & 512U) != 0 ? HUGE_VAL : -HUGE_VAL) : Scalar(random());
  return static_cast<std::int64_t>((bits >> 8U) % 19) - (is_signed_integer(dtype) ? 9 : 0);
}

inline Tensor random_contiguous(const Shape& shape, DType dtype, const Domain& domain, std::mt19937_64& random) {
  const Tensor result = empty(shape, dtype);
  auto* const data = static_cast<std::byte*>(result.data());
  for (std::int64_t index = 0; index < result.size(); ++index)
    random_element(dtype, domain, random).store(dtype, data + index * itemsize(dtype));
  return result;
}

/// Random values in an awkward layout. Its storage is as small as it can be, so that a stray access leaves it.
inline Tensor random_tensor(const Shape& shape, DType dtype, Layout layout, const Domain& domain,
                            std::mt19937_64& random) {
  if (shape.empty()) return random_contiguous(shape, dtype, domain, random);
  Shape stored = shape;
  const auto step = static_cast<std::int64_t>(2 + random() % 4);
  const std::size_t stretched = random() % shape.size();
  if (layout == Layout::transposed) std::reverse(stored.begin(), stored.end());
  if (layout == Layout::stepped && shape.back() > 0) stored.back() = (shape.back() - 1) * step + 1;
  if (layout == Layout::inset) ++stored.back();
  if (layout == Layout::broadcast) stored[stretched] = 1;

  const Tensor base = random_contiguous(stored, dtype, domain, random);
  switch (layout) {
    case Layout::transposed: return base.t();
    case Layout::reversed: return random() % 2 == 0 ? base.flip() : base.flip(-1);
    case Layout::stepped: return base.slice(-1, 0, std::nullopt, step);
    case Layout::inset: return base.slice(-1, 1);
    default: return base.broadcast_to(shape);
  }
}

}  // namespace tenslet::testing
