#pragma once

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

void list_reference_linear(KernelList& list);
void list_simd_linear(KernelList& list);

}  // namespace tenslet::detail
