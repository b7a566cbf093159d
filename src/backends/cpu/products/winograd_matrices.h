#pragma once

#include <array>
#include <cstddef>

#include "layout/packed_weight.h"

// The matrices of Winograd's minimal filtering, for conv/, prepacked/ and the reference kernels. F(m, r) computes a
// tile of m outputs of an r-tap filter `g` from m + r - 1 inputs `d` as `A^T ((G g) * (B^T d))`: one multiplication at
// each of m + r - 1 points, in place of m * r.
//
// The matrices are derived at compile time (Toom-Cook) from the interpolation points: 0, then pairs of opposite
// numbers, and last infinity.

namespace tenslet::detail {

inline constexpr int most_points = 8;

using Coefficients = std::array<double, most_points>;

/// One of the finite interpolation points. Pairs whose magnitudes multiply to about 1 give far smaller rounding errors
/// than the customary 1 and 2.
constexpr double point_at(int points, int index) {
  if (index == 0) return 0;
  const auto pair = static_cast<std::size_t>(index - 1) / 2;
  const double magnitude = points == 4   ? 1
                           : points == 6 ? std::array{0.625, 1.5}[pair]
                                         : std::array{0.5, 1.0, 2.0}[pair];
  return index % 2 == 1 ? magnitude : -magnitude;
}

/// A row of the input transform B^T: the coefficients, lowest power first, of the monic polynomial whose roots are the
/// finite points other than this one.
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

/// An element of the filter transform G: the factor with which a tap adds to a point, along one axis.
constexpr double share_of_tap(const WinogradForm& form, int point, int tap) {
  const int points = form.points();
  if (point == points - 1) return tap == form.taps - 1 ? 1 : 0;
  double result = power_of_point(points, point, tap);
  for (int other = 0; other < points - 1; ++other) {
    if (other != point) result /= point_at(points, point) - point_at(points, other);
  }
  return result;
}

/// An element of the output transform A: the factor with which a point adds to an output, along one axis.
constexpr double share_in_output(const WinogradForm& form, int point, int output) {
  if (point == form.points() - 1) return output == form.outputs - 1 ? 1 : 0;
  return power_of_point(form.points(), point, output);
}

/// An element of a left inverse of G, by Lagrange interpolation, which recovers a filter from its transform. The tap
/// and the point are counted in row-major order over all the axes.
constexpr double share_of_point(const WinogradForm& form, int tap, int point) {
  const auto along_axis = [&](int power, int index) {
    return index == form.points() - 1 ? 0 : vanishing_polynomial(form.points(), index)[static_cast<std::size_t>(power)];
  };
  const double outer = form.is_square ? along_axis(tap / form.taps, point / form.points()) : 1;
  return outer * along_axis(tap % form.taps, point % form.points());
}

}  // namespace tenslet::detail
