#pragma once

#include "tenslet/op.h"

// The steps of batch normalisation's running statistics. They are elementwise ops of their own so that each takes a GPU
// one launch. Their inputs are the running value, a moment of the batch, and the momentum.

namespace tenslet::detail {

extern const OpDef moving_mean_op;
/// Its moment is a deviation, whose square it multiplies by the value of ParameterAttributes.
extern const OpDef moving_variance_op;

}  // namespace tenslet::detail
