#pragma once

#include <cstddef>
#include <cstdint>

#include "tenslet/dtype.h"

// Reductions over any set of axes: sums, products, means, variances, norms, extrema and their positions, any and all.
// The input may have any strides and dtype.
//
// reduce.cpp cuts it into two-dimensional tiles, stages each as contiguous rows if need be, and shares the tiles among
// threads. A Reducer (reducers.cpp) reduces one tile along its rows or its columns, so vectors run along whichever axis
// is contiguous, reduced or not. Partial results are merged in an order that the layout fixes, so the thread count
// changes no bit.

namespace tenslet::detail {

/// The squares of float64 can leave its range. `large_norm` and `small_norm` divide and multiply the elements by this,
/// and give the norm of those.
inline constexpr double norm_scale = 0x1p600;

enum class Reduction : std::uint8_t {
  sum,
  prod,
  mean,
  var,
  std,
  norm,
  large_norm,
  small_norm,
  max,
  min,
  argmax,
  argmin,
  any,
  all
};

/// Contiguous rows of a reducer's lane dtype.
struct ReduceTile {
  const void* data;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t columns;
  /// The logical position of the first element along the reduced axis, and the step between elements. For argmax.
  std::int64_t index;
  std::int64_t index_step;
};

/// The accumulators of several results, as two arrays. `first` ends up as the result. `second`, of at most 8 bytes an
/// element, is the mean for a variance, and the best value for an argmax.
struct Partials {
  std::byte* first;
  std::byte* second;
};

struct Reducer {
  /// The dtype of the tiles, and that of `Partials::first`.
  DType lane;
  DType result;
  /// Reduce each row of a tile, or each column, to one partial result.
  void (*rows)(const ReduceTile& tile, Partials results);
  void (*columns)(const ReduceTile& tile, Partials results);
  /// Merges `count` partial results, each of which covers `added` elements, into ones that cover `seen` elements.
  void (*merge)(Partials into, Partials from, std::int64_t count, std::int64_t seen, std::int64_t added);
  /// Turns `count` partial results into final ones; null if they are final already.
  void (*finish)(Partials results, std::int64_t count, double divisor) = nullptr;
  /// Whether `rows` is as fast and as accurate on a row that outgrows the cache.
  bool takes_long_rows = false;
};

/// The reducer for the SIMD target in use.
Reducer find_reducer(Reduction reduction, DType dtype);

}  // namespace tenslet::detail
