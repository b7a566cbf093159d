#pragma once

#include <array>
#include <cstddef>

#include "layout/packed_weight.h"

// Winograd's method multiplies polynomials by their values at a few points. Here those are 0, then pairs of opposite
// numbers, and last infinity, and all its matrices are derived from them.

namespace tenslet::detail {

inline constexpr int most_points = 8;

using Coefficients = std::array<double, most_points>;

/// One of the finite points. Pairs whose magnitudes multiply to about 1 round far less than whole numbers do.
constexpr double point_at(int points, int index) {
  if (index == 0) return 0;
  const auto pair = static_cast<std::size_t>(index - 1) / 2;
  const double magnitude = points == 4   ? 1
                           : points == 6 ? std::array{0.625, 1.5}[pair]
                                         : std::array{0.5, 1.0, 2.0}[pair];
  return index % 2 == 1 ? magnitude : -magnitude;
}

/// The monic polynomial that is 0 at the finite points other than this one, lowest power first. It is this point's row
/// of the input's transform.
constexpr Coefficients vanishing_polynomial(int points, int index) {
  Coefficients result{1};
  for (int other = 0; other < points - 1; ++other) {
    if (other == index) continue;
    for (std::size_t power = most_points; power-- > 0;)
      result[power] = (power > 0 ? result[power - 1] : 0) - point_at(points, other) * result[power];
  }
  return result;
}

constexpr double power_of_point(int points, int index, int power) {
  double result = 1;
  while (power-- > 0) result *= point_at(points, index);
  return result;
}

/// What a tap adds to a point, along one axis.
constexpr double share_of_tap(const WinogradForm& form, int point, int tap) {
  const int points = form.points();
  if (point == points - 1) return tap == form.taps - 1 ? 1 : 0;
  double result = power_of_point(points, point, tap);
  for (int other = 0; other < points - 1; ++other) {
    if (other != point) result /= point_at(points, point) - point_at(points, other);
  }
  return result;
}

/// The way back, by Lagrange's interpolation: what a point adds to a tap, with both counted over all the axes.
constexpr double share_of_point(const WinogradForm& form, int tap, int point) {
  const auto along_axis = [&](int power, int index) {
    return index == form.points() - 1 ? 0 : vanishing_polynomial(form.points(), index)[static_cast<std::size_t>(power)];
  };
  const double outer = form.is_square ? along_axis(tap / form.taps, point / form.points()) : 1;
  return outer * along_axis(tap % form.taps, point % form.points());
}

}  // namespace tenslet::detail
