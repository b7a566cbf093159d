#pragma once

#include "backends/cpu/kernel_list.h"

// Every input comes in its own dtype, for the reference kernels too.

namespace tenslet::detail {

void list_reference_normalization(KernelList& list);
void list_simd_channel_norm(KernelList& list);
void list_simd_layer_norm(KernelList& list);

}  // namespace tenslet::detail
