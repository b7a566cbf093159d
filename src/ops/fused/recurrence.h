#pragma once

#include "base/recurrence_attributes.h"
#include "tenslet/op.h"

namespace tenslet::detail {

/// Takes RecurrenceAttributes, which describe it. It has no gradient: training composes the steps from other ops.
extern const OpDef recurrence_op;

/// Adds the op and its kernels to the registry, once.
void register_recurrence();

}  // namespace tenslet::detail
