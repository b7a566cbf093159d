#pragma once

#include <string_view>

#include "cpu/elementwise/functor.h"
#include "cpu/kernel_list.h"

namespace tenslet::detail {

/// The kernel of an op and a dtype for the target in use, or null if there is none. It takes constant time.
const RowKernel* look_up_row_kernel(std::string_view op, DType dtype);

void list_reference_chain(KernelList& list);
void list_simd_chain(KernelList& list);

}  // namespace tenslet::detail
