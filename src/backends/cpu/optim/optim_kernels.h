#pragma once

#include "backends/cpu/kernel_list.h"

// The CPU's kernels for the steps of SGD and Adam, and for gradient clipping. Parameters, gradients and optimizer state
// come in, and are updated in place. A step is fused, so it reads and writes each element once.

namespace tenslet::detail {

void list_reference_optim(KernelList& list);
void list_simd_optim(KernelList& list);

}  // namespace tenslet::detail
