#pragma once

#include <cstddef>
#include <cstdint>

#include "layout/loop.h"
#include "tenslet/dtype.h"

// Moving blocks of elements between any two layouts and dtypes. This is how every kernel gets contiguous rows.

namespace tenslet::detail {

/// The origin of a two-dimensional block, and its strides in elements.
struct Plane {
  std::byte* data;
  DType dtype;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;

  /// The block that starts at a row and a column of this one.
  Plane at(std::int64_t row, std::int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * itemsize(dtype), dtype, row_stride, column_stride};
  }

  Plane transposed() const { return {data, dtype, column_stride, row_stride}; }

  /// Whether a kernel that wants contiguous rows of `lane` can use the block as it is.
  bool has_rows_of(DType lane, std::int64_t columns) const {
    return dtype == lane && (column_stride == 1 || columns == 1);
  }
};

/// The address of the element `offset` from a tensor's origin.
inline std::byte* element_at(const RawTensor& tensor, std::int64_t offset) {
  return static_cast<std::byte*>(tensor.data) + offset * itemsize(tensor.dtype);
}

/// Copies and converts a block. The two must not overlap.
void copy_plane(Plane to, Plane from, std::int64_t rows, std::int64_t columns);

/// The same over any number of axes, whose first strides are the destination's and second the source's.
void copy_box(std::byte* to, DType to_dtype, std::byte* from, DType from_dtype, const LoopAxes& box);

/// Converts contiguous elements. Complex numbers convert only to complex numbers and bools.
void convert_row(void* to, DType to_dtype, const void* from, DType from_dtype, std::int64_t count);

/// `copy_plane` between equal dtypes, where the destination's column stride is its smaller one.
void move_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns);

}  // namespace tenslet::detail
