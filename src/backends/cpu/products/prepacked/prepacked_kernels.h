#pragma once

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

/// float16, bfloat16 and float32.
inline constexpr std::span<const DType> weight_dtypes = floating_dtypes.first(3);

void list_reference_packed(KernelList& list);
void list_simd_packed(KernelList& list);

}  // namespace tenslet::detail
