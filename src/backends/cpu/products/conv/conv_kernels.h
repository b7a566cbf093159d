#pragma once

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

void list_reference_convolution(KernelList& list);
void list_simd_convolution(KernelList& list);

}  // namespace tenslet::detail
