#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tenslet/index.h"
#include "tenslet/kernel_call.h"
#include "tenslet/shape.h"

// Computes the shape, strides and offset of each kind of view from its source's. `op` starts any error message.

namespace tenslet::detail {

/// A view's shape and strides, and its offset in elements from the first element of its source.
struct ViewLayout {
  // Not an aggregate: GCC would zero all of one first, which is a twentieth of the cost of a view.
  ViewLayout() = default;
  ViewLayout(const Shape& extents, const Strides& steps, std::int64_t distance = 0)
      : shape(extents), strides(steps), offset(distance) {}

  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  auto fields() const { return std::tie(shape, strides, offset); }
};

/// Finds strides that reshape the source to `shape`, which has the same size, without a copy. Returns false if there
/// are none.
bool reshape_strides(const TensorSpec& source, const Shape& shape, Strides& strides);

ViewLayout permuted(std::string_view op, const TensorSpec& source, const Axes& axes);
ViewLayout flipped(std::string_view op, const TensorSpec& source, const std::optional<Axes>& axes);
ViewLayout broadcast(std::string_view op, const TensorSpec& source, const Shape& shape);
ViewLayout sliced(std::string_view op, const TensorSpec& source, std::int64_t axis, const Slice& slice);
ViewLayout selected(std::string_view op, const TensorSpec& source, std::int64_t axis, std::int64_t index);
ViewLayout indexed(std::string_view op, const TensorSpec& source, const Index& items);
ViewLayout diagonal_of(std::string_view op, const TensorSpec& source, std::int64_t offset, std::int64_t axis1,
                       std::int64_t axis2);

struct Windows {
  std::int64_t axis = 0;
  std::int64_t size = 1;
  std::int64_t step = 1;
  /// Puts the window axis last, instead of right after `axis`.
  bool window_last = false;

  auto fields() const { return std::tie(axis, size, step, window_last); }
};

ViewLayout windowed(std::string_view op, const TensorSpec& source, const Windows& windows);

/// A range of positions along one axis of a kernel's operand. The range must be valid.
RawTensor narrowed(const RawTensor& tensor, std::size_t axis, std::int64_t start, std::int64_t length);

}  // namespace tenslet::detail
