#include "layout/selection.h"

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

Selection paired_layout(std::string_view op, const TensorSpec& source, const Shape& indices, std::size_t axis) {
  bool fits = indices.size() == source.shape.size();
  for (std::size_t other = 0; fits && other < indices.size(); ++other)
    fits = other == axis || indices[other] <= source.shape[other];
  if (!fits) {
    fail<ShapeError>("{}: expected indices of the rank of shape {}, and no longer except on axis {}, got shape {}", op,
                     source.shape, axis, indices);
  }
  Selection selection{indices, source.strides, dense_strides(indices, source.strides), indices.size()};
  selection.source_strides[axis] = 0;
  return selection;
}

}  // namespace

Selection select_layout(const IndexAttributes& attributes, const TensorSpec& source,
                        std::span<const TensorSpec* const> indices) {
  const std::string_view op = attributes.caller;
  const std::size_t rank = source.shape.size();
  if (indices.empty() || indices.size() != attributes.axes.size() || (!attributes.position && indices.size() > 1)) {
    fail<ArgumentError>("{}: expected an index tensor for each of the axes {}, got {}", op, attributes.axes,
                        indices.size());
  }
  const AxisMask indexed = axis_mask(op, attributes.axes, rank);
  Shape block;
  for (const TensorSpec* tensor : indices) {
    if (!is_integer(tensor->dtype)) fail<DTypeError>("{}: expected integer indices, got {}", op, tensor->dtype);
    if (!broadcast_with(block, tensor->shape))
      fail<IndexError>("{}: cannot broadcast indices of shape {} with {}", op, block, tensor->shape);
  }
  if (!attributes.position) return paired_layout(op, source, block, normalize_axis(op, attributes.axes[0], rank));

  Selection selection;
  std::int64_t block_step = 0;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (indexed[axis]) {
      if (source.shape[axis] > 1) block_step = std::max(block_step, std::abs(source.strides[axis]));
    } else {
      selection.shape.push_back(source.shape[axis]);
      selection.source_strides.push_back(source.strides[axis]);
    }
  }
  Strides order = selection.source_strides;
  selection.index_rank = normalize_axis(op, *attributes.position, selection.shape.size() + 1);
  for (const std::int64_t extent : block) {
    const std::size_t axis = selection.index_rank++;
    selection.shape.insert(selection.shape.begin() + axis, extent);
    selection.source_strides.insert(selection.source_strides.begin() + axis, 0);
    order.insert(order.begin() + axis, block_step);
  }
  checked_size(op, selection.shape);
  selection.dense_strides = dense_strides(selection.shape, order);
  return selection;
}

std::string bad_selection_message(const IndexAttributes& attributes, std::size_t which, std::string_view index,
                                  std::string_view extent) {
  const Axes& axes = attributes.caller_axes.size() == attributes.axes.size() ? attributes.caller_axes : attributes.axes;
  return text("{}: index {} is out of range for axis {}, of extent {}", attributes.caller, index, axes[which], extent);
}

void throw_bad_selection(const IndexAttributes& attributes, std::size_t which, const Scalar& index,
                         std::int64_t extent) {
  fail<IndexError>("{}", bad_selection_message(attributes, which, to_string(index), std::to_string(extent)));
}

}  // namespace tenslet::detail
