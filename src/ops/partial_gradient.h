#pragma once

#include "layout/view_algebra.h"
#include "tenslet/op.h"

// Gradients of ops that read only part of their input, such as slices. They add in place to the input's accumulated
// gradient instead of building a full-size tensor, so a loop over a tensor's rows takes linear and not quadratic time.

namespace tenslet::detail {

/// Whether the elements fill a block of memory without gaps, starting at the first element, in any axis order.
bool is_dense(const TensorSpec& spec);

/// The gradient rule for any view that `layout_of_view` or `region_of_as_strided` can describe.
void partial_view_gradient(GradientContext& context);

/// The first input's accumulated gradient, which the rule adds to in place instead of calling `set`. If the result is
/// undefined, the rule must call `set` as usual.
Tensor gradient_so_far(GradientContext& context);

/// Takes ownership of the incoming gradient, as a writable tensor with the layout of the first input, which is dense.
Tensor take_arrived_gradient(GradientContext& context);

}  // namespace tenslet::detail
