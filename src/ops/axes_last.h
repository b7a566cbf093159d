#pragma once

#include "layout/shape.h"
#include "tenslet/detail/function_ref.h"
#include "tenslet/tensor.h"

namespace tenslet::detail {

/// Applies a row-wise, shape-preserving function over the axes in the mask. They are moved last and flattened into the
/// rows of a matrix, and the result is arranged back into the shape of `x`.
inline Tensor with_axes_last(const Tensor& x, const AxisMask& mask, FunctionRef<Tensor(const Tensor&)> function) {
  Axes order;
  Axes inverse = x.shape();
  for (const bool moved : {false, true}) {
    for (std::size_t axis = 0; axis < x.shape().size(); ++axis) {
      if (mask[axis] != moved) continue;
      inverse[axis] = static_cast<std::int64_t>(order.size());
      order.push_back(static_cast<std::int64_t>(axis));
    }
  }
  const Tensor arranged = x.permute(order);
  const Tensor rows = arranged.reshape({masked_size(x.shape(), ~mask), masked_size(x.shape(), mask)});
  return function(rows).reshape(arranged.shape()).permute(inverse);
}

}  // namespace tenslet::detail
