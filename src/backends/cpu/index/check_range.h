#pragma once

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The kernel of "check_range", for every real dtype.
void check_range_kernel(const KernelCall& call);

}  // namespace tenslet::detail
