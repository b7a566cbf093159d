// Pooling and resampling, one element at a time.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/reference/elements.h"
#include "backends/cpu/spatial/spatial_kernels.h"
#include "backends/cpu/spatial/taps.h"
#include "layout/sampling.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// A result that is added up in float64, and rounded once.
class Sums {
 public:
  explicit Sums(const RawTensor& result)
      : result_(result),
        values_(static_cast<std::size_t>(result.size())),
        raw_{{DType::float64, result.shape, row_major_strides(result.shape)}, values_.data()} {}

  void add(const Shape& index, double value) const { *static_cast<double*>(address_of(raw_, index)) += value; }

  void store() const {
    for_each_index(raw_.shape, [&](const Shape& index) { write(result_, index, read(raw_, index)); });
  }

 private:
  const RawTensor& result_;
  std::vector<double> values_;
  RawTensor raw_;
};

/// Calls `visit(index, place)` for each element of the window at `pooled`, in row-major order.
template <class Visit>
void for_each_in_window(const std::vector<PoolAxis>& axes, const Shape& pooled, Visit visit) {
  Shape counts;
  for (std::size_t axis = 0; axis < axes.size(); ++axis)
    counts.push_back(window_at(axes[axis], pooled[axis + 2]).count);
  for_each_index(counts, [&](const Shape& tap) {
    Shape index = pooled;
    std::int64_t place = 0;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      index[axis + 2] = window_at(axes[axis], pooled[axis + 2]).first + tap[axis] * axes[axis].dilation;
      place = place * widest_window(axes[axis]) + tap[axis];
    }
    visit(index, place);
  });
}

bool beats(const Scalar& value, const Scalar& best, DType dtype) {
  if (is_signed_integer(dtype)) return value.as<std::int64_t>() > best.as<std::int64_t>();
  if (is_unsigned_integer(dtype)) return value.as<std::uint64_t>() > best.as<std::uint64_t>();
  return !std::isnan(best.as<double>()) && !(value.as<double>() <= best.as<double>());
}

void max_pool(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& pooled) {
    Scalar best = -HUGE_VAL;
    std::int64_t best_place = 0;
    for_each_in_window(call.attributes<MaxPoolAttributes>().axes, pooled, [&](const Shape& index, std::int64_t place) {
      const Scalar value = read(call.input(), index);
      if (place > 0 && !beats(value, best, call.dtype())) return;
      best = value;
      best_place = place;
    });
    write(call.output(), pooled, best);
    if (call.output_count() > 1) write(call.output(1), pooled, best_place);
  });
}

void max_unpool(const KernelCall& call) {
  const Sums sums(call.output());
  for_each_index(call.input().shape, [&](const Shape& pooled) {
    const auto winner = read(call.input(1), pooled).as<std::int64_t>();
    for_each_in_window(call.attributes<MaxPoolAttributes>().axes, pooled, [&](const Shape& index, std::int64_t place) {
      if (place == winner) sums.add(index, read(call.input(), pooled).as<double>());
    });
  });
  sums.store();
}

void resample(const KernelCall& call) {
  const auto& attributes = call.attributes<ResampleAttributes>();
  std::vector<spatial::Taps> taps;
  taps.reserve(attributes.axes.size());
  for (const auto& axis : attributes.axes) taps.push_back(spatial::resampling_taps(axis, attributes.filter));
  const bool only_moves =
      attributes.filter == ResampleFilter::nearest && !attributes.transposed && attributes.scale == 1;
  const Sums sums(call.output());
  for_each_index((attributes.transposed ? call.input() : call.output()).shape, [&](const Shape& sampled) {
    const auto row = [&](std::size_t axis) { return static_cast<std::size_t>(sampled[axis + 2]); };
    Shape counts;
    for (std::size_t axis = 0; axis < taps.size(); ++axis) counts.push_back(taps[axis].rows[row(axis)].count);
    for_each_index(counts, [&](const Shape& tap) {
      Shape index = sampled;
      double weight = attributes.scale;
      for (std::size_t axis = 0; axis < taps.size(); ++axis) {
        index[axis + 2] = taps[axis].rows[row(axis)].first + tap[axis];
        weight *= taps[axis].weight(row(axis), tap[axis]);
      }
      const Scalar value = read(call.input(), attributes.transposed ? sampled : index);
      if (only_moves) return write(call.output(), sampled, value);
      sums.add(attributes.transposed ? index : sampled, weight * value.as<double>());
    });
  });
  if (!only_moves) sums.store();
}

/// A position along an axis, and its derivative by the grid's coordinate.
struct Position {
  double value;
  double slope;
};

Position padded(Position position, double last, const GridSampleAttributes& attributes) {
  if (attributes.padding_mode == nn::GridPadding::zeros) return position;
  const double edge = attributes.align_corners ? 0 : -0.5;
  if (attributes.padding_mode == nn::GridPadding::reflection && last > 0) {
    const double phase = std::remainder(position.value - edge, 2 * (last - 2 * edge));
    position = {std::abs(phase) + edge, phase < 0 ? -position.slope : position.slope};
  }
  return position.value > 0 && position.value < last ? position : Position{std::clamp(position.value, 0.0, last), 0};
}

/// The position is rounded as a `T`, since far from the origin that rounding outweighs all others.
template <class T>
Position position_of(double given, double last, bool align_corners) {
  constexpr double bound = farthest_coordinate;
  const double coordinate = std::isnan(given) ? -1 : std::clamp(given, -bound, bound);
  const auto half_span = static_cast<T>((align_corners ? last : last + 1) / 2);
  return {(static_cast<T>(coordinate) + 1) * half_span - (align_corners ? 0 : T{0.5}),
          coordinate == given ? half_span : 0};
}

struct Neighbour {
  std::int64_t index;
  double weight;
};

/// The neighbours along an axis that lie inside it and have some weight.
std::vector<Neighbour> neighbours_along(std::size_t axis, double coordinate, const KernelCall& call) {
  const auto& attributes = call.attributes<GridSampleAttributes>();
  const auto last = static_cast<double>(attributes.extents[axis] - 1);
  Position position = call.dtype() == DType::float64 ? position_of<double>(coordinate, last, attributes.align_corners)
                                                     : position_of<float>(coordinate, last, attributes.align_corners);
  const bool cubic = attributes.mode == nn::Interpolation::bicubic;
  if (!cubic) position = padded(position, last, attributes);
  const double whole = std::floor(position.value);

  std::vector<Neighbour> neighbours;
  const auto add = [&](double index, const std::array<double, 4>& terms) {
    const std::int64_t order = attributes.derivatives[axis];
    double weight = 0;
    for (std::int64_t power = order; power < 4; ++power) {
      double term = terms[static_cast<std::size_t>(power)] * std::pow(position.value - whole, power - order);
      for (std::int64_t step = 0; step < order; ++step) term *= static_cast<double>(power - step) * position.slope;
      weight += term;
    }
    if (index >= 0 && index <= last && weight != 0) neighbours.push_back({static_cast<std::int64_t>(index), weight});
  };
  if (cubic) {
    for (std::size_t tap = 0; tap < 4; ++tap)
      add(padded({whole - 1 + static_cast<double>(tap), 0}, last, attributes).value, spatial::cubic_polynomials[tap]);
  } else if (attributes.mode == nn::Interpolation::nearest) {
    add(std::nearbyint(position.value), {1});
  } else {
    add(whole, {1, -1});
    add(whole + 1, {0, 1});
  }
  return neighbours;
}

void grid_sample(const KernelCall& call) {
  const bool transposed = call.attributes<GridSampleAttributes>().transposed;
  const RawTensor& grid = call.input(1);
  const std::size_t rank = grid.shape.size() - 2;
  const Sums sums(call.output());
  for_each_index(Shape(grid.shape.begin(), grid.shape.end() - 1), [&](const Shape& point) {
    std::vector<std::vector<Neighbour>> neighbours;
    Shape counts{call.output().shape[1]};
    for (std::size_t axis = 0; axis < rank; ++axis) {
      Shape index = point;
      index.push_back(static_cast<std::int64_t>(rank - 1 - axis));
      neighbours.push_back(neighbours_along(axis, read(grid, index).as<double>(), call));
      counts.push_back(std::ssize(neighbours.back()));
    }
    for_each_index(counts, [&](const Shape& tap) {
      Shape sampled = point;
      sampled.insert(sampled.begin() + 1, tap[0]);
      Shape pixel = sampled;
      double weight = 1;
      for (std::size_t axis = 0; axis < rank; ++axis) {
        const Neighbour& neighbour = neighbours[axis][static_cast<std::size_t>(tap[axis + 1])];
        pixel[axis + 2] = neighbour.index;
        weight *= neighbour.weight;
      }
      sums.add(transposed ? pixel : sampled, weight * read(call.input(), transposed ? sampled : pixel).as<double>());
    });
  });
  sums.store();
}

}  // namespace

void list_reference_spatial(KernelList& list) {
  add_kernels(list, "max_pool", real_dtypes.subspan(1), max_pool);
  add_kernels(list, "max_unpool", floating_dtypes, max_unpool);
  add_kernels(list, "resample", real_dtypes, resample);
  add_kernels(list, "grid_sample", floating_dtypes, grid_sample);
}

}  // namespace tenslet::detail
