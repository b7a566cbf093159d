// The checks behind View<T>.

#include "base/fail.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "tenslet/view.h"

namespace tenslet::detail {

Strides checked_row_major_strides(const Shape& shape) {
  checked_size("View", shape);
  return row_major_strides(shape);
}

void check_view_layout(const Shape& shape, const Strides& strides) {
  checked_size("View", shape);
  checked_span("View", shape, strides);
}

Shape fit_shape(std::string_view op, const Shape& shape, std::size_t size) {
  const auto count = static_cast<std::int64_t>(size);
  return resolve_shape(op, shape, {count}, count);
}

std::int64_t checked_offset(const Shape& shape, const Strides& strides, const Shape& index) {
  if (index.size() != shape.size()) {
    fail<IndexError>("at: expected {} indices for shape {}, got {}", shape.size(), shape, index);
  }
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    offset += normalize_index("at", index[axis], axis, shape[axis]) * strides[axis];
  }
  return offset;
}

}  // namespace tenslet::detail
