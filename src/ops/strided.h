#pragma once

#include <optional>

#include "layout/view_algebra.h"
#include "tenslet/op.h"
#include "tenslet/tensor.h"

// `as_strided` and its adjoint, from which the gradient of any view, and of any write through a view, is built.

namespace tenslet::detail {

/// A view of the storage of `x`, with the offset counted from the origin of `x`.
Tensor strided_view(const Tensor& x, ViewLayout layout);

/// The layout of a recorded `as_strided` that stays inside a dense input; nothing for any other node.
std::optional<ViewLayout> region_of_as_strided(const Node& node);

/// The adjoint of a strided view of a vector: `size` zeros, to which each element of `x` is added at its strided
/// offset.
Tensor scatter_strided(const Tensor& x, const Strides& strides, std::int64_t offset, std::int64_t size);

/// The range of a storage that covers several layouts, whose offsets share an origin. Gradients move between
/// overlapping views by being scattered into a flat tensor of that range (a window), and viewed back out of it.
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
