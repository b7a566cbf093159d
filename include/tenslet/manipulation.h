#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "tenslet/op_attributes.h"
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

/// Copies the slices at integer `indices` along an axis, which is replaced by the axes of `indices`. With no axis it
/// reads `x` flattened. Negative indices count from the end; one out of range is an IndexError.
Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis = std::nullopt);

/// A copy of `x` with `values`, shaped like `take(x, indices, axis)`, added at `indices`. Repeated indices add up.
Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& values, std::int64_t axis = 0);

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
