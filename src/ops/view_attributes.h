#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#include "base/fail.h"
#include "layout/shape.h"
#include "layout/view_algebra.h"

// Each view is a struct of attributes whose `layout` maps the source's layout to the view's.

namespace tenslet::detail::views {

struct Reshape {
  Shape shape;

  auto fields() const { return std::tie(shape); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const {
    ViewLayout result{resolve_shape(op, shape, source.shape, source.size()), {}};
    if (!reshape_strides(source, result.shape, result.strides)) {
      fail<ShapeError>("{}: no strides can show shape {} with strides {} as {}; use reshape, which copies when it must",
                       op, source.shape, source.strides, result.shape);
    }
    return result;
  }
};

struct Permute {
  Axes axes;

  auto fields() const { return std::tie(axes); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return permuted(op, source, axes); }
};

struct Flip {
  std::optional<Axes> axes;

  auto fields() const { return std::tie(axes); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return flipped(op, source, axes); }
};

struct Broadcast {
  Shape shape;

  auto fields() const { return std::tie(shape); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return broadcast(op, source, shape); }
};

struct SliceAxis {
  std::int64_t axis = 0;
  Slice slice;

  auto fields() const { return std::tie(axis, slice.start, slice.stop, slice.step); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return sliced(op, source, axis, slice); }
};

struct Select {
  std::int64_t axis = 0;
  std::int64_t index = 0;

  auto fields() const { return std::tie(axis, index); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return selected(op, source, axis, index); }
};

struct BasicIndex {
  Index items;

  auto fields() const { return std::tie(items); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return indexed(op, source, items); }
};

struct Diagonal {
  std::int64_t offset = 0;
  std::int64_t axis1 = 0;
  std::int64_t axis2 = 1;

  auto fields() const { return std::tie(offset, axis1, axis2); }
  ViewLayout layout(std::string_view op, const TensorSpec& source) const {
    return diagonal_of(op, source, offset, axis1, axis2);
  }
};

struct Unfold : Windows {
  ViewLayout layout(std::string_view op, const TensorSpec& source) const { return windowed(op, source, *this); }
};

/// For "split", which gives several views.
struct SplitAttributes {
  std::int64_t axis = 0;
  Shape positions;

  auto fields() const { return std::tie(axis, positions); }
};

}  // namespace tenslet::detail::views
