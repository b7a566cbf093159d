#pragma once

#include "tenslet/op.h"
#include "tenslet/tensor.h"

namespace tenslet::detail {

/// Copies and converts. It is the one op that lives in the core, which needs it to adapt operands to kernels.
extern const OpDef copy_op;

/// Broadcasts and converts `source` into `destination`. The two do not overlap. Nothing is checked or recorded.
void copy_into(const Tensor& destination, const Tensor& source);

}  // namespace tenslet::detail
