#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/modes.h"
#include "tenslet/tensor.h"

// Sorting, searching and sets. They share one order, in which NaN is greater than every number and -0 equals +0.
// Indices and counts are int64. Complex numbers have no order, and are a DTypeError except in the set functions.

namespace tenslet {

struct SortOptions {
  /// Greatest first, and so NaN first.
  bool descending = false;
  /// Ignored: every sort is stable, a descending one too.
  bool stable = true;
};

/// A copy that is sorted along an axis, in the memory order of `x`.
Tensor sort(const Tensor& x, std::int64_t axis = -1, const SortOptions& options = {});

/// The indices along an axis that sort `x`: `take_along_axis` turns them into the result of `sort`.
Tensor argsort(const Tensor& x, std::int64_t axis = -1, const SortOptions& options = {});

struct TopKOptions {
  /// The greatest elements, rather than the least.
  bool largest = true;
};

struct TopKResult {
  Tensor values;
  Tensor indices;
};

/// The first `k` elements of a stable sort along an axis, descending for the largest, and their indices. Throws
/// ShapeError unless `k` is from 0 to the extent.
TopKResult top_k(const Tensor& x, std::int64_t k, std::int64_t axis = -1, const TopKOptions& options = {});

struct SearchOptions {
  Side side = Side::left;
  /// The integer indices that sort `x1`, if it is not sorted itself. One below 0 or past the end is an IndexError.
  std::optional<Tensor> sorter = std::nullopt;
};

/// For each element of `x2`, the index at which inserting it keeps the ascending vector `x1` sorted. Dtypes combine as
/// in `less`, except that integers are compared with floats as float64.
Tensor searchsorted(const Tensor& x1, Operand x2, const SearchOptions& options = {});

// The set functions read `x` flattened. Every NaN is distinct, and of equal elements the first is kept, with its
// gradient. Complex numbers sort by real part and then by imaginary part, and last if either is NaN.

struct UniqueAllResult {
  /// The distinct elements, as an ascending vector.
  Tensor values;
  /// Where each of them first occurs.
  Tensor indices;
  /// For each element of `x`, and in its shape, where it is in `values`.
  Tensor inverse_indices;
  /// How often each of them occurs.
  Tensor counts;
};

struct UniqueCountsResult {
  Tensor values;
  Tensor counts;
};

struct UniqueInverseResult {
  Tensor values;
  Tensor inverse_indices;
};

/// The distinct elements, and how they relate to `x`.
UniqueAllResult unique_all(const Tensor& x);
/// Parts of what `unique_all` gives, for less work.
UniqueCountsResult unique_counts(const Tensor& x);
UniqueInverseResult unique_inverse(const Tensor& x);
Tensor unique_values(const Tensor& x);

}  // namespace tenslet
