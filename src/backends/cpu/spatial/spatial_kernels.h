#pragma once

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

void list_reference_spatial(KernelList& list);
void list_simd_max_pool(KernelList& list);
void list_simd_resample(KernelList& list);
void list_simd_grid_sample(KernelList& list);

}  // namespace tenslet::detail
