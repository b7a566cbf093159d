#pragma once

#include "tenslet/kernel_call.h"
#include "tenslet/tensor.h"

// What the gradients of matrix products share.

namespace tenslet::detail {

/// `matmul(left, right)` in the memory order of `like`, so that a weight and its gradient are traversed in one order.
Tensor product_like(const TensorSpec& like, const Tensor& left, const Tensor& right);

/// A batch of matrices as one tall matrix.
Tensor stacked(const Tensor& batch);

}  // namespace tenslet::detail
