#pragma once

#include <string>

#include "tenslet/check_attributes.h"
#include "tenslet/op.h"

// Checks of a tensor's values that run as a kernel, so that the host need not wait for a device to make them.

namespace tenslet::detail {

extern const OpDef check_range_op;

/// Checks that the elements of `x` are in a range, and returns `x`. Use the result in place of `x`: a frozen plan keeps
/// the check only if something depends on it. An exported model leaves the check out.
Tensor checked_range(const Tensor& x, CheckRangeAttributes range);

/// The same for integer indices that do not count from the end. `message` is that of the IndexError.
Tensor checked_not_negative(const Tensor& indices, std::string message);

}  // namespace tenslet::detail
