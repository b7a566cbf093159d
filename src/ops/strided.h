#pragma once

#include <optional>

#include "layout/view_algebra.h"
#include "tenslet/op.h"
#include "tenslet/tensor.h"

// Arbitrary layouts and their adjoint, from which the gradient of any view, and of any write to one, is built.

namespace tenslet::detail {

/// A view of the storage of `x`, with the offset counted from the origin of `x`.
Tensor strided_view(const Tensor& x, ViewLayout layout);

/// The layout of a recorded `as_strided` that stays inside a dense input; nothing for any other node.
std::optional<ViewLayout> region_of_as_strided(const Node& node);

/// The adjoint of viewing a vector: `size` zeros, with each element of `x` added where the layout puts it.
Tensor scatter_strided(const Tensor& x, const Strides& strides, std::int64_t offset, std::int64_t size);

/// A vector that stands for the stretch of storage under some layouts, whose offsets count from the same place.
class StorageWindow {
 public:
  explicit StorageWindow(std::initializer_list<ViewLayout> layouts);

  /// A new window of zeros, with `values` added at `layout`.
  Tensor scatter(const Tensor& values, const ViewLayout& layout) const;
  /// The view of a window at `layout`.
  Tensor view(const Tensor& window, const ViewLayout& layout) const;

 private:
  std::int64_t begin_ = 0;
  std::int64_t size_ = 0;
};

}  // namespace tenslet::detail
