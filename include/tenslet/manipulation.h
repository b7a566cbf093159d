#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "tenslet/modes.h"
#include "tenslet/tensor.h"

namespace tenslet {

/// Joins tensors along an axis, promoting their dtypes. Throws ShapeError if they differ on another axis.
Tensor concat(const TensorList& tensors, std::int64_t axis = 0);

/// Joins tensors of one shape along a new axis.
Tensor stack(const TensorList& tensors, std::int64_t axis = 0);

/// Views of `sections` equal parts. Throws ShapeError if the extent does not divide.
TensorList split(const Tensor& x, std::int64_t sections, std::int64_t axis = 0);

/// Views of the parts between the given positions, as in NumPy: `{2, 5}` gives `[:2]`, `[2:5]` and `[5:]`. Throws
/// ShapeError if the positions decrease.
TensorList split(const Tensor& x, const Shape& positions, std::int64_t axis = 0);
inline TensorList split(const Tensor& x, std::initializer_list<std::int64_t> positions, std::int64_t axis = 0) {
  return split(x, Shape(positions), axis);
}

/// Views of each position along an axis, without that axis.
TensorList unstack(const Tensor& x, std::int64_t axis = 0);

/// A view with the `source` axes moved to `destination`, and the others in their order.
Tensor moveaxis(const Tensor& x, const AxisSelection& source, const AxisSelection& destination);

/// Views of the tensors in the shape that they broadcast to.
TensorList broadcast_arrays(const TensorList& tensors);

/// The order of a grid's axes: as its vectors are given, or with the first two swapped, as in a plot.
enum class GridIndexing : std::uint8_t { xy, ij };

/// For each vector, a copy that is repeated along the axes of the others.
TensorList meshgrid(const TensorList& tensors, GridIndexing indexing = GridIndexing::xy);

/// A copy, shifted circularly by one shift per axis, or by the same shift along all. With no axes, `x` is rolled
/// flattened.
Tensor roll(const Tensor& x, const Shape& shifts, const AxisSelection& axes = all_axes);
inline Tensor roll(const Tensor& x, std::integral auto shift, const AxisSelection& axes = all_axes) {
  return roll(x, Shape{static_cast<std::int64_t>(shift)}, axes);
}

/// A copy repeated as a whole, so many times along each axis. The shorter of the shape and the list gets leading ones.
Tensor tile(const Tensor& x, const Shape& repetitions);

/// A copy with each element repeated along an axis or, with none, of `x` flattened. A tensor gives each its own count.
Tensor repeat(const Tensor& x, std::int64_t repeats, std::optional<std::int64_t> axis = std::nullopt);
Tensor repeat(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> axis = std::nullopt);

/// A copy of each matrix with zeros above, or below, the diagonal `k` above the main one.
Tensor tril(const Tensor& x, std::int64_t k = 0);
Tensor triu(const Tensor& x, std::int64_t k = 0);

/// The adjoint of `unfold(axis, size, step)`: adds the windows up where they came from, so overlaps are summed. `axis`
/// is the result's, and `extent` its extent, by default just enough for the windows. Throws ShapeError unless unfolding
/// the result would give the shape of `x`.
Tensor fold(const Tensor& x, std::int64_t axis, std::int64_t step = 1,
            std::optional<std::int64_t> extent = std::nullopt);

/// How many elements to add at the start and at the end of an axis.
struct PadWidth {
  std::int64_t before = 0;
  std::int64_t after = 0;

  friend bool operator==(const PadWidth&, const PadWidth&) = default;
};

/// A padded copy. `widths` has one entry for each axis, or one for all. Widths may exceed the extent; a negative one
/// is a ShapeError.
Tensor pad(const Tensor& x, const std::vector<PadWidth>& widths, PadMode mode = PadMode::constant, Scalar value = 0);

/// A copy grown to `shape` at the end of each axis, with leading axes added if need be. A smaller shape is a
/// ShapeError.
Tensor pad_to(const Tensor& x, const Shape& shape, Scalar value = 0);

/// The extents as a vector, of int32 or int64. Throws ShapeError if one does not fit the dtype.
Tensor shape_of(const Tensor& x, DType dtype = DType::int32);

// The array API's names for views and conversions that are also methods of Tensor.

inline Tensor astype(const Tensor& x, DType dtype) { return x.astype(dtype); }
inline Tensor broadcast_to(const Tensor& x, const Shape& shape) { return x.broadcast_to(shape); }
inline Tensor expand_dims(const Tensor& x, std::int64_t axis = 0) { return x.unsqueeze(axis); }
inline Tensor flip(const Tensor& x, const AxisSelection& axes = all_axes) { return x.flip(axes); }
inline Tensor permute_dims(const Tensor& x, const Axes& axes) { return x.permute(axes); }
inline Tensor reshape(const Tensor& x, const Shape& shape) { return x.reshape(shape); }

/// Swaps the last two axes. Throws ShapeError if there are fewer.
Tensor matrix_transpose(const Tensor& x);

/// Drops the axes. Unlike the method, it throws ShapeError if an extent is not 1.
Tensor squeeze(const Tensor& x, const Axes& axes);

}  // namespace tenslet
