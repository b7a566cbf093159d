// Functions that repeat, shift or mask elements. They are composed of views and other ops, so they need no gradient
// rules.

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "layout/shape.h"
#include "ops/strided.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

using namespace detail;

/// A copy with each axis repeated: as a whole (`tile`), or element by element (`repeat`).
Tensor repeated(std::string_view op, const Tensor& x, const Shape& counts, bool as_whole) {
  Shape result = x.shape();
  // Each axis is split in two, one of them broadcast. Axes of extent 1 are left out, to stay within the rank limit.
  Shape source;
  Shape expanded;
  for (std::size_t axis = 0; axis < counts.size(); ++axis) {
    const std::int64_t extent = result[axis];
    if (counts[axis] < 0 || __builtin_mul_overflow(extent, counts[axis], &result[axis])) {
      fail<ShapeError>("{}: expected counts that are not negative and do not overflow, got {}", op, counts[axis]);
    }
    for (const bool repeats : {as_whole, !as_whole}) {
      if ((repeats ? counts[axis] : extent) == 1) continue;
      source.push_back(repeats ? 1 : extent);
      expanded.push_back(repeats ? counts[axis] : extent);
    }
  }
  if (checked_size(op, result) == 0) return x.flatten().slice(0, 0, 0).copy().view(result);
  return x.view(source).broadcast_to(expanded).copy().view(result);
}

/// Keeps the elements where `column - row < bound` if `below`, and otherwise the others. The rest become zero.
Tensor triangle(std::string_view op, const Tensor& x, std::int64_t bound, bool below) {
  if (x.ndim() < 2) fail<ShapeError>("{}: expected at least 2 axes, got shape {}", op, x.shape());
  if (x.size() == 0) return x.copy();
  // The mask is constant along each diagonal, so it is a view of one vector.
  const DeviceScope scope(x.device());
  const Tensor diagonals = arange(1 - x.size(-2), x.size(-1));
  const Tensor kept = below ? diagonals < bound : diagonals >= bound;
  return where(kept.sliding_window(0, x.size(-1)).flip(0), x, false);
}

}  // namespace

Tensor moveaxis(const Tensor& x, const AxisSelection& source, const AxisSelection& destination) {
  const std::size_t rank = x.shape().size();
  if (!source.listed() || !destination.listed() || source.listed()->size() != destination.listed()->size()) {
    fail<IndexError>("moveaxis: expected two lists of as many axes");
  }
  const AxisMask moved = axis_mask("moveaxis", source.listed(), rank);
  const AxisMask filled = axis_mask("moveaxis", destination.listed(), rank);
  Axes order = x.shape();
  for (std::size_t index = 0; index < source.listed()->size(); ++index) {
    order[normalize_axis("moveaxis", (*destination.listed())[index], rank)] = (*source.listed())[index];
  }
  for (std::size_t axis = 0, next = 0; axis < rank; ++axis) {
    if (filled[axis]) continue;
    while (moved[next]) ++next;
    order[axis] = static_cast<std::int64_t>(next++);
  }
  return x.permute(order);
}

TensorList broadcast_arrays(const TensorList& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    if (!broadcast_with(shape, tensor.shape()))
      fail<ShapeError>("broadcast_arrays: cannot broadcast shape {} with {}", shape, tensor.shape());
  }
  TensorList views;
  for (const Tensor& tensor : tensors) views.push_back(tensor.broadcast_to(shape));
  return views;
}

TensorList meshgrid(const TensorList& tensors, GridIndexing indexing) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    if (tensor.ndim() != 1) fail<ShapeError>("meshgrid: expected vectors, got shape {}", tensor.shape());
    shape.push_back(tensor.size());
  }
  const bool swapped = indexing == GridIndexing::xy && shape.size() > 1;
  if (swapped) std::swap(shape[0], shape[1]);
  checked_size("meshgrid", shape);
  TensorList grids;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    Shape line;
    line.resize(shape.size(), 1);
    line[swapped && index < 2 ? 1 - index : index] = tensors[index].size();
    grids.push_back(tensors[index].view(line).broadcast_to(shape).copy());
  }
  return grids;
}

Tensor roll(const Tensor& x, const Shape& shifts, const AxisSelection& axes) {
  if (!axes.listed()) return roll(x.flatten(), shifts, 0).view(x.shape());
  const Axes& listed = *axes.listed();
  Shape pairs{static_cast<std::int64_t>(listed.size())};
  if (!broadcast_with(pairs, {static_cast<std::int64_t>(shifts.size())})) {
    fail<ShapeError>("roll: expected a shift for each axis, or one for all, got shifts {} and axes {}", shifts, listed);
  }
  Tensor result = x;
  for (std::size_t pair = 0; pair < static_cast<std::size_t>(pairs[0]); ++pair) {
    const auto axis = static_cast<std::int64_t>(normalize_axis("roll", listed[pair % listed.size()], x.shape().size()));
    const std::int64_t cut = -(shifts[pair % shifts.size()] % std::max<std::int64_t>(x.size(axis), 1));
    const TensorList parts = split(result, {cut}, axis);
    result = concat({parts[1], parts[0]}, axis);
  }
  return pairs[0] == 0 ? x.copy() : result;
}

Tensor tile(const Tensor& x, const Shape& repetitions) {
  Shape shape = x.shape();
  Shape counts = repetitions;
  while (shape.size() < counts.size()) shape.insert(shape.begin(), 1);
  while (counts.size() < shape.size()) counts.insert(counts.begin(), 1);
  checked_size("tile", shape);
  return repeated("tile", x.view(shape), counts, true);
}

Tensor repeat(const Tensor& x, std::int64_t repeats, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(x.flatten(), repeats, 0);
  Shape counts;
  counts.resize(x.shape().size(), 1);
  counts[normalize_axis("repeat", *axis, counts.size())] = repeats;
  return repeated("repeat", x, counts, false);
}

Tensor repeat(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(x.flatten(), repeats, 0);
  const std::int64_t extent = x.shape()[normalize_axis("repeat", *axis, x.shape().size())];
  if (!is_integer(repeats.dtype())) fail<DTypeError>("repeat: expected integer counts, got {}", repeats.dtype());
  if (!broadcasts_to(repeats.shape(), {extent})) {
    fail<ShapeError>("repeat: expected a count for each of {} elements, or one for all, got shape {}", extent,
                     repeats.shape());
  }
  if (any(repeats < 0).item<bool>())
    fail<ShapeError>("repeat: expected counts that are not negative, got {}", min(repeats).item());
  if (sum(repeats.cpu(), all_axes, {.dtype = DType::float64}).item<double>() > static_cast<double>(largest_count)) {
    fail<ShapeError>("repeat: the sum of the counts overflows");
  }
  if (repeats.size() == 1) return repeat(x, repeats.item<std::int64_t>(), axis);
  // The source index goes up by one at the end of each run.
  const Tensor ends = cumulative_sum(repeats.astype(DType::int64));
  return take(x, cumulative_sum(bincount(ends, {.minlength = 1}).slice(0, 0, -1)), axis);
}

Tensor tril(const Tensor& x, std::int64_t k) { return triangle("tril", x, std::min(k, largest_count) + 1, true); }

Tensor triu(const Tensor& x, std::int64_t k) { return triangle("triu", x, k, false); }

Tensor fold(const Tensor& x, std::int64_t axis, std::int64_t step, std::optional<std::int64_t> extent) {
  if (x.ndim() < 2) fail<ShapeError>("fold: expected an axis of windows and one within them, got shape {}", x.shape());
  const std::size_t folded = normalize_axis("fold", axis, x.shape().size() - 1);
  const std::int64_t count = x.shape()[folded];
  const std::int64_t size = x.shape()[folded + 1];
  if (step < 1 || count < 1 || (count > 1 && step > largest_count / (count - 1))) {
    fail<ShapeError>("fold: expected at least one window and a positive step that does not overflow, got {} and {}",
                     count, step);
  }
  Shape shape = x.shape();
  shape.erase(shape.begin() + folded);
  shape[folded] = extent.value_or((count - 1) * step + size);
  const std::int64_t total = checked_size("fold", shape);
  const ViewLayout windows = windowed("fold", {x.dtype(), shape, row_major_strides(shape)}, {axis, size, step});
  if (windows.shape != x.shape()) {
    fail<ShapeError>("fold: an extent of {} has {} windows of {} that are {} apart, but there are {}", shape[folded],
                     windows.shape[folded], size, step, count);
  }
  return scatter_strided(x, windows.strides, 0, total).view(shape);
}

}  // namespace tenslet
