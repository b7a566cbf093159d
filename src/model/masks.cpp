#include "model/masks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace tenslet::detail {
namespace {

/// BERT's -10000, once bfloat16 has rounded it. A mask uses this magnitude or more for infinity.
constexpr double least_infinite = 9984;
/// A softmax gives a score that is this much lower a weight of about float32's epsilon. Swin's masks hold -100.
constexpr double least_hiding = 16;

/// The view in which square matrices have their zeros above the diagonal, if they have nothing else there and no zero
/// elsewhere; otherwise an undefined tensor.
Tensor as_lower_triangle(const Tensor& constant) {
  // A smaller triangle comes about by chance.
  constexpr std::int64_t least_extent = 3;
  if (constant.ndim() < 2 || constant.size(-1) != constant.size(-2) || constant.size(-1) < least_extent) return {};
  Tensor first = constant;
  while (first.ndim() > 2) first = first.select(0, 0);
  const bool is_lower = first.select(0, 0).select(0, -1).item<double>() == 0;
  if (!is_lower && first.select(0, -1).select(0, 0).item<double>() != 0) return {};

  Tensor lower = is_lower ? constant : constant.transpose(-1, -2);
  const std::int64_t extent = lower.size(-1);
  for (std::int64_t index = 0; const double value : lower.to_vector<double>()) {
    if ((value == 0) != (index % extent > index / extent % extent)) return {};
    ++index;
  }
  return lower;
}

}  // namespace

bool is_mask(const Tensor& constant, bool is_added) {
  std::vector<double> values = constant.to_vector<double>();
  if (std::ranges::any_of(values, [](double each) { return !(std::abs(each) < least_infinite); })) return true;
  if (std::erase(values, 0.0) == 0 || values.empty()) return false;
  const double level = values.front();
  if (std::ranges::any_of(values, [&](double each) { return each != level; }))
    return as_lower_triangle(constant).defined();
  // A bias may start as zeros and ones, as that of a forget gate does.
  const bool is_vector = std::ranges::max(constant.shape()) == constant.size();
  return !is_vector || level <= -least_hiding || (level == 1 && !is_added);
}

bool is_open_mask(const Tensor& constant) {
  // The bias of a classifier has fewer axes.
  return constant.ndim() > 2 &&
         std::ranges::all_of(constant.to_vector<double>(), [](double each) { return each == 0; });
}

bool is_causal_matrix(const Tensor& constant) {
  const Tensor lower = as_lower_triangle(constant);
  if (!lower.defined()) return false;
  const std::vector<double> values = lower.to_vector<double>();
  const auto extent = static_cast<std::size_t>(lower.size(-1));
  bool has_even_rows = true;
  bool has_even_columns = true;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::size_t row = index / extent % extent;
    const std::size_t column = index % extent;
    if (column >= row) continue;
    has_even_rows = has_even_rows && values[index] == values[index + 1];
    has_even_columns = has_even_columns && values[index] == values[index - extent];
  }
  return has_even_rows || has_even_columns;
}

bool is_sinusoidal(const Tensor& constant) {
  // The tolerance allows for rounding to bfloat16.
  constexpr double tolerance = 0.02;
  constexpr std::size_t least_rows = 4;
  const auto width = static_cast<std::size_t>(constant.size(-1));
  if (static_cast<std::size_t>(constant.size()) < least_rows * width) return false;
  Tensor first_row = constant;
  while (first_row.ndim() > 1) first_row = first_row.select(0, 0);
  if (!std::ranges::all_of(first_row.to_vector<double>(), [](double each) { return each == 0 || each == 1; }))
    return false;

  // A wave of frequency w has x[n + 1] + x[n - 1] = 2 cos(w) x[n].
  const std::vector<double> values = constant.to_vector<double>();
  std::vector<double> products(width);
  std::vector<double> squares(width);
  const auto neighbours = [&](std::size_t index) { return values[index - width] + values[index + width]; };
  for (std::size_t index = width; index + width < values.size(); ++index) {
    products[index % width] += neighbours(index) * values[index];
    squares[index % width] += values[index] * values[index];
  }
  for (std::size_t index = width; index + width < values.size(); ++index) {
    const double factor = squares[index % width] > 0 ? products[index % width] / squares[index % width] : 0;
    if (!(std::abs(neighbours(index) - factor * values[index]) <= tolerance)) return false;
  }
  const auto [least, greatest] = std::ranges::minmax(values);
  return least < -0.5 && least >= -1 && greatest <= 1;
}

}  // namespace tenslet::detail
