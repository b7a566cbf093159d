#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "tenslet/tensor.h"

// Sums of products over named axes, computed by `matmul`. They take any views and are differentiable. The result has
// the promoted dtype: integers wrap, 16-bit floats are rounded once, and bools give the "or" of the "and"s.

namespace tenslet {

/// Contracts the last `axes` axes of `x1` with the first `axes` of `x2`. The result has the other axes of `x1`, and
/// then those of `x2`. Throws ShapeError if two contracted extents differ.
Tensor tensordot(const Tensor& x1, const Tensor& x2, std::int64_t axes = 2);

/// The same, where `x1_axes[i]` is contracted with `x2_axes[i]`.
Tensor tensordot(const Tensor& x1, const Tensor& x2, const Axes& x1_axes, const Axes& x2_axes);

/// The sum of `conj(x1) * x2` along an axis, whose extents must be equal. The other axes broadcast.
Tensor vecdot(const Tensor& x1, const Tensor& x2, std::int64_t axis = -1);

/// Einstein summation, with NumPy's subscripts: `einsum("...ij,jk->...ik", a, b)`. The result may have any memory
/// order, and is a view if there is one operand and nothing is summed. Throws ArgumentError for subscripts that are
/// malformed, and ShapeError for operands that do not fit them.
Tensor einsum(std::string_view subscripts, const TensorList& operands);

template <std::same_as<Tensor>... Tensors>
Tensor einsum(std::string_view subscripts, const Tensors&... operands) {
  return einsum(subscripts, TensorList{operands...});
}

}  // namespace tenslet
