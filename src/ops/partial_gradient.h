#pragma once

#include "layout/view_algebra.h"
#include "tenslet/op.h"

// Gradients that reach only some elements of their input. They change, in place, the sum that the backward pass has
// for that input, so a loop over a tensor's rows takes time in proportion to the rows.

namespace tenslet::detail {

/// Whether the elements fill a stretch of memory, from the origin up.
bool is_dense(const TensorSpec& spec);

/// The gradient rule of a view that `layout_of_view` or `region_of_as_strided` knows.
void partial_view_gradient(GradientContext& context);

/// The sum so far of the first input's gradient, for the rule to add to in place of setting that gradient. It is
/// undefined if the rule has to set it after all.
Tensor gradient_so_far(GradientContext& context);

/// Takes the gradient that has arrived, laid out as the dense first input is, for the rule to write to.
Tensor take_arrived_gradient(GradientContext& context);

}  // namespace tenslet::detail
