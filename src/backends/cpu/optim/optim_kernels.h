#pragma once

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

void list_reference_optim(KernelList& list);
void list_simd_optim(KernelList& list);

}  // namespace tenslet::detail
