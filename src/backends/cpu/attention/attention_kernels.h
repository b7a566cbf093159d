#pragma once

#include "backends/cpu/kernel_list.h"

// Every input comes in its own dtype, for the reference kernels too.

namespace tenslet::detail {

void list_reference_attention(KernelList& list);
void list_simd_attention(KernelList& list);

}  // namespace tenslet::detail
