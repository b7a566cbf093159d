#include "layout/view_algebra.h"

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// `ceil(distance / |step|)`, for a positive distance: the length of a slice.
std::int64_t count_steps(std::int64_t distance, std::int64_t step) {
  const auto stride = step > 0 ? static_cast<std::uint64_t>(step) : 0 - static_cast<std::uint64_t>(step);
  const auto rest = static_cast<std::uint64_t>(distance - 1);
  // A 64-bit division takes as long as the rest of a slice.
  return static_cast<std::int64_t>(stride <= 2 ? rest >> (stride - 1) : rest / stride) + 1;
}

/// Applies Python's rules for a slice to one axis of the layout.
void slice_axis(std::string_view op, ViewLayout& layout, std::size_t axis, const Slice& slice) {
  if (slice.step == 0) fail<ShapeError>("{}: expected a step that is not 0", op);
  const std::int64_t extent = layout.shape[axis];
  const bool forward = slice.step > 0;
  const std::int64_t lowest = forward ? 0 : -1;
  const std::int64_t highest = lowest + extent;
  const auto clamp = [&](std::optional<std::int64_t> bound, std::int64_t absent) {
    return bound ? std::clamp(*bound < 0 ? *bound + extent : *bound, lowest, highest) : absent;
  };
  const std::int64_t start = clamp(slice.start, forward ? lowest : highest);
  const std::int64_t stop = clamp(slice.stop, forward ? highest : lowest);

  std::int64_t length = 0;
  if (forward ? start < stop : start > stop) {
    length = count_steps(std::abs(stop - start), slice.step);
    layout.offset += start * layout.strides[axis];
  }
  layout.shape[axis] = length;
  // With at most one element the step is unused, and may be large enough to overflow the stride.
  layout.strides[axis] *= length > 1 ? slice.step : std::clamp<std::int64_t>(slice.step, -1, 1);
}

void drop_axis(ViewLayout& layout, std::size_t axis) {
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
}

void insert_axis(ViewLayout& layout, std::size_t axis, std::int64_t extent, std::int64_t stride) {
  layout.shape.insert(layout.shape.begin() + axis, extent);
  layout.strides.insert(layout.strides.begin() + axis, stride);
}

/// `source_axis`, for error messages, is the axis's number before other index items added or dropped axes.
void select_axis(std::string_view op, ViewLayout& layout, std::size_t axis, std::size_t source_axis,
                 std::int64_t index) {
  layout.offset += normalize_index(op, index, source_axis, layout.shape[axis]) * layout.strides[axis];
  drop_axis(layout, axis);
}

}  // namespace

bool reshape_strides(const TensorSpec& source, const Shape& shape, Strides& strides) {
  strides = row_major_strides(shape);
  if (is_row_major(source.shape, source.strides)) return true;

  // From the last axis backward, merge source axes that one stride can cover, and split that run among the new axes.
  std::size_t unread = source.shape.size();
  std::int64_t left_in_run = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left_in_run % shape[axis] != 0) {
      --unread;
      if (source.shape[unread] == 1) continue;
      if (left_in_run == 1) stride = source.strides[unread];
      if (source.strides[unread] != stride * left_in_run) return false;
      left_in_run *= source.shape[unread];
    }
    strides[axis] = stride;
    left_in_run /= shape[axis];
    stride *= shape[axis];
  }
  return true;
}

ViewLayout permuted(std::string_view op, const TensorSpec& source, const Axes& axes) {
  const std::size_t rank = source.shape.size();
  if (axes.size() != rank) fail<IndexError>("{}: expected {} axes for shape {}, got {}", op, rank, source.shape, axes);
  axis_mask(op, axes, rank);
  ViewLayout layout;
  for (const std::int64_t listed : axes) {
    const std::size_t axis = normalize_axis(op, listed, rank);
    layout.shape.push_back(source.shape[axis]);
    layout.strides.push_back(source.strides[axis]);
  }
  return layout;
}

ViewLayout flipped(std::string_view op, const TensorSpec& source, const std::optional<Axes>& axes) {
  const AxisMask mask = axis_mask(op, axes, source.shape.size());
  ViewLayout layout{source.shape, source.strides};
  for (std::size_t axis = 0; axis < source.shape.size(); ++axis) {
    if (mask[axis]) slice_axis(op, layout, axis, {.step = -1});
  }
  return layout;
}

ViewLayout broadcast(std::string_view op, const TensorSpec& source, const Shape& shape) {
  checked_size(op, shape);
  if (!broadcasts_to(source.shape, shape)) fail<ShapeError>("{}: cannot broadcast {} to {}", op, source.shape, shape);
  ViewLayout layout{shape, shape};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    layout.strides[axis] = broadcast_stride(source, axis, shape.size());
  }
  return layout;
}

ViewLayout sliced(std::string_view op, const TensorSpec& source, std::int64_t axis, const Slice& slice) {
  ViewLayout layout{source.shape, source.strides};
  slice_axis(op, layout, normalize_axis(op, axis, source.shape.size()), slice);
  return layout;
}

ViewLayout selected(std::string_view op, const TensorSpec& source, std::int64_t axis, std::int64_t index) {
  ViewLayout layout{source.shape, source.strides};
  const std::size_t normalized = normalize_axis(op, axis, source.shape.size());
  select_axis(op, layout, normalized, normalized, index);
  return layout;
}

ViewLayout indexed(std::string_view op, const TensorSpec& source, const Index& items) {
  std::size_t consumed = 0;
  std::size_t ellipses = 0;
  for (const IndexItem& item : items) {
    consumed +=
        static_cast<std::size_t>(std::holds_alternative<std::int64_t>(item) || std::holds_alternative<Slice>(item));
    ellipses += static_cast<std::size_t>(std::holds_alternative<Ellipsis>(item));
  }
  const std::size_t rank = source.shape.size();
  if (ellipses > 1) fail<IndexError>("{}: expected at most one ellipsis, got {}", op, ellipses);
  if (consumed > rank) {
    fail<IndexError>("{}: expected at most {} indices for shape {}, got {}", op, rank, source.shape, consumed);
  }

  ViewLayout layout{source.shape, source.strides};
  std::size_t axis = 0;
  for (const IndexItem& item : items) {
    if (const auto* slice = std::get_if<Slice>(&item)) {
      slice_axis(op, layout, axis++, *slice);
    } else if (const auto* position = std::get_if<std::int64_t>(&item)) {
      select_axis(op, layout, axis, rank - (layout.shape.size() - axis), *position);
    } else if (std::holds_alternative<NewAxis>(item)) {
      insert_axis(layout, axis++, 1, 0);
    } else {
      axis += rank - consumed;
    }
  }
  if (layout.shape.size() > max_rank) checked_size(op, layout.shape);
  return layout;
}

ViewLayout diagonal_of(std::string_view op, const TensorSpec& source, std::int64_t offset, std::int64_t axis1,
                       std::int64_t axis2) {
  const std::size_t rank = source.shape.size();
  axis_mask(op, Axes{axis1, axis2}, rank);
  const std::size_t rows = normalize_axis(op, axis1, rank);
  const std::size_t columns = normalize_axis(op, axis2, rank);
  offset = std::clamp(offset, -source.shape[rows], source.shape[columns]);
  const std::int64_t first_row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t first_column = std::max<std::int64_t>(offset, 0);
  const std::int64_t length = std::min(source.shape[rows] - first_row, source.shape[columns] - first_column);

  ViewLayout layout{source.shape, source.strides};
  if (length > 0) layout.offset = first_row * source.strides[rows] + first_column * source.strides[columns];
  drop_axis(layout, std::max(rows, columns));
  drop_axis(layout, std::min(rows, columns));
  insert_axis(layout, rank - 2, length, length > 1 ? source.strides[rows] + source.strides[columns] : 1);
  return layout;
}

ViewLayout windowed(std::string_view op, const TensorSpec& source, const Windows& windows) {
  const std::size_t axis = normalize_axis(op, windows.axis, source.shape.size());
  const std::int64_t extent = source.shape[axis];
  if (windows.size < 0 || windows.size > extent) {
    fail<ShapeError>("{}: expected a window size from 0 to {}, the extent of axis {}, got {}", op, extent, axis,
                     windows.size);
  }
  if (windows.step < 1) fail<ShapeError>("{}: expected a positive step, got {}", op, windows.step);

  ViewLayout layout{source.shape, source.strides};
  layout.shape[axis] = (extent - windows.size) / windows.step + 1;
  if (layout.shape[axis] > 1) layout.strides[axis] *= windows.step;
  insert_axis(layout, windows.window_last ? source.shape.size() : axis + 1, windows.size, source.strides[axis]);
  checked_size(op, layout.shape);
  return layout;
}

RawTensor narrowed(const RawTensor& tensor, std::size_t axis, std::int64_t start, std::int64_t length) {
  RawTensor part = tensor;
  part.shape[axis] = length;
  if (part.size() > 0) {
    part.data = static_cast<std::byte*>(tensor.data) + start * tensor.strides[axis] * itemsize(tensor.dtype);
  }
  return part;
}

}  // namespace tenslet::detail
