#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "tenslet/creation.h"
#include "tenslet/tensor.h"

namespace tenslet {

namespace detail {
void* span_data(const Tensor& tensor, DType dtype, bool for_writing);
}  // namespace detail

/// A row-major tensor over a span's elements, with no copy; it is read-only if they are const. One extent may be -1.
/// The caller keeps the memory alive. Throws ShapeError unless the shape has as many elements as the span.
template <Element T, std::size_t extent>
Tensor borrow(std::span<T, extent> values, const Shape& shape = {-1}) {
  return borrow(values.data(), detail::fit_shape("borrow", shape, values.size()));
}

/// A tensor's elements in row-major order, valid while its storage lives. Throws ShapeError unless the tensor is
/// contiguous, and DTypeError unless `T` matches its dtype. As with `as_view`, taking a mutable span counts as a write;
/// use `as_span<const T>` to read.
template <Element T>
std::span<T> as_span(const Tensor& tensor) {
  return {static_cast<T*>(detail::span_data(tensor, dtype_of<T>, !std::is_const_v<T>)),
          static_cast<std::size_t>(tensor.size())};
}

}  // namespace tenslet
