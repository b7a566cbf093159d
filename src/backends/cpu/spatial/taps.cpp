#include "backends/cpu/spatial/taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "layout/sampling.h"

namespace tenslet::detail::spatial {
namespace {

/// The element at a position, rounded down, or the end that the position lies beyond.
std::int64_t element_at(double position, std::int64_t extent) {
  if (!(position > 0)) return 0;
  return position < static_cast<double>(extent - 1) ? static_cast<std::int64_t>(position) : extent - 1;
}

double position_of(const ResampleAxis& axis, std::int64_t index) {
  return (static_cast<double>(index) + axis.shift) * axis.step + axis.origin;
}

Positions add_nearest(CachedVector<double>& weights, const ResampleAxis& axis, std::int64_t index) {
  double position = position_of(axis, index);
  if (finds_nearest_in_float32(axis)) {
    position = static_cast<float>(static_cast<double>(index) + axis.shift) * static_cast<float>(axis.step) +
               static_cast<float>(axis.origin);
  }
  weights.push_back(1);
  return {element_at(position, axis.windows.input), 1};
}

Positions add_linear(CachedVector<double>& weights, const ResampleAxis& axis, std::int64_t index) {
  const double position = position_of(axis, index);
  const std::int64_t first = element_at(position, axis.windows.input);
  const double fraction = position - static_cast<double>(first);
  if (fraction <= 0 || first == axis.windows.input - 1) {
    weights.push_back(1);
    return {first, 1};
  }
  weights.push_back(1 - fraction);
  weights.push_back(fraction);
  return {first, 2};
}

Positions add_cubic(CachedVector<double>& weights, const ResampleAxis& axis, std::int64_t index) {
  const double position = position_of(axis, index);
  double neighbour = std::floor(position) - 1;
  const double t = position - std::floor(position);
  Positions row{element_at(neighbour, axis.windows.input), 0};
  for (const auto& terms : cubic_polynomials) {
    if (element_at(neighbour, axis.windows.input) >= row.first + row.count) {
      weights.push_back(0);
      ++row.count;
    }
    weights.back() += ((terms[3] * t + terms[2]) * t + terms[1]) * t + terms[0];
    neighbour += 1;
  }
  return row;
}

double smooth_weight(double distance, bool cubic) {
  if (!cubic) return std::max(1 - distance, 0.0);
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 : 0;
}

Positions add_smooth(CachedVector<double>& weights, const ResampleAxis& axis, std::int64_t index, bool cubic) {
  const double position = position_of(axis, index);
  const double width = std::max(axis.step, 1.0);
  const double radius = cubic ? 2 * width : width;
  const std::int64_t first = element_at(position - radius + 1, axis.windows.input);
  const std::int64_t count = element_at(position + radius, axis.windows.input) + 1 - first;
  for (std::int64_t tap = 0; tap < count; ++tap)
    weights.push_back(smooth_weight(std::abs(static_cast<double>(first + tap) - position) / width, cubic));
  const std::span<double> row = std::span(weights).last(static_cast<std::size_t>(count));
  const double total = std::accumulate(row.begin(), row.end(), 0.0);
  for (double& weight : row) weight = total == 0 ? 0 : weight / total;
  return {first, count};
}

/// All the elements of a window share one weight.
Positions add_window(CachedVector<double>& weights, const PoolAxis& axis, std::int64_t index, ResampleFilter filter) {
  const Positions window = window_at(axis, index);
  std::int64_t divisor = filter == ResampleFilter::sum ? 1 : window.count;
  if (filter == ResampleFilter::padded_mean && axis.size != 0)
    divisor = std::min(axis.size, axis.padding_before + axis.input + axis.padding_after - index * axis.stride);
  weights.push_back(1 / static_cast<double>(std::max<std::int64_t>(divisor, 1)));
  return window;
}

Positions add_row(Taps& taps, const ResampleAxis& axis, std::int64_t index, ResampleFilter filter) {
  const bool is_kept = is_left_alone(axis);
  switch (filter) {
    case ResampleFilter::nearest: return add_nearest(taps.weights, axis, index);
    case ResampleFilter::linear: return add_linear(taps.weights, axis, index);
    case ResampleFilter::cubic:
      return is_kept ? add_linear(taps.weights, axis, index) : add_cubic(taps.weights, axis, index);
    case ResampleFilter::smooth_linear:
    case ResampleFilter::smooth_cubic:
      return is_kept ? add_linear(taps.weights, axis, index)
                     : add_smooth(taps.weights, axis, index, filter == ResampleFilter::smooth_cubic);
    default: taps.weight_step = 0; return add_window(taps.weights, axis.windows, index, filter);
  }
}

}  // namespace

Taps resampling_taps(const ResampleAxis& axis, ResampleFilter filter) {
  Taps taps;
  const auto count = static_cast<std::size_t>(axis.windows.output);
  taps.rows.reserve(count);
  taps.starts.reserve(count);
  taps.weights.reserve(count);
  for (std::int64_t index = 0; index < axis.windows.output; ++index) {
    taps.starts.push_back(std::ssize(taps.weights));
    taps.rows.push_back(add_row(taps, axis, index, filter));
  }
  return taps;
}

Taps transposed(const Taps& taps, std::int64_t columns) {
  Taps result{covering_windows(taps.rows, columns, 1), {}, {}};
  result.starts.reserve(result.rows.size());
  if (taps.weight_step == 0) {
    result.weights = taps.weights;
    for (const Positions& row : result.rows) result.starts.push_back(row.first);
    return result;
  }
  result.weights.reserve(taps.weights.size());
  for (const Positions& row : result.rows) {
    const std::int64_t column = std::ssize(result.starts);
    result.starts.push_back(std::ssize(result.weights));
    for (std::int64_t tap = 0; tap < row.count; ++tap) {
      const auto source = static_cast<std::size_t>(row.first + tap);
      result.weights.push_back(taps.weight(source, column - taps.rows[source].first));
    }
  }
  return result;
}

CachedVector<Positions> windows_along(const PoolAxis& axis) {
  CachedVector<Positions> windows(static_cast<std::size_t>(axis.output));
  std::int64_t index = 0;
  for (Positions& window : windows) window = window_at(axis, index++);
  return windows;
}

CachedVector<Positions> covering_windows(std::span<const Positions> windows, std::int64_t extent,
                                         std::int64_t dilation) {
  CachedVector<Positions> covers(static_cast<std::size_t>(extent));
  std::int64_t index = 0;
  for (const Positions& window : windows) {
    for (std::int64_t tap = 0; tap < window.count; ++tap) {
      Positions& cover = covers[static_cast<std::size_t>(window.first + tap * dilation)];
      if (cover.count == 0) cover.first = index;
      cover.count = index + 1 - cover.first;
    }
    ++index;
  }
  return covers;
}

Positions reach_of(std::span<const Positions> windows, std::int64_t dilation) {
  std::int64_t least = INT64_MAX;
  std::int64_t greatest = -1;
  for (const Positions& window : windows) {
    if (window.count == 0) continue;
    least = std::min(least, window.first);
    greatest = std::max(greatest, window.first + (window.count - 1) * dilation);
  }
  return greatest < 0 ? Positions{} : Positions{least, greatest + 1 - least};
}

RawTensor as_volumes(const RawTensor& tensor) {
  RawTensor volumes = tensor;
  while (volumes.shape.size() < 5) {
    volumes.shape.insert(volumes.shape.begin() + 2, 1);
    volumes.strides.insert(volumes.strides.begin() + 2, 0);
  }
  return volumes;
}

}  // namespace tenslet::detail::spatial
