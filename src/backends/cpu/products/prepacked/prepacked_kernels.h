#pragma once

#include "backends/cpu/kernel_list.h"

// Products and convolutions with constant weights, for compiled graphs and models. "pack_weight" lays a weight out once
// (layout/packed_weight.h). "packed_matmul" and "packed_conv" then take a float32 input and that weight, and write a
// channels-last result with the bias, residual and activation fused in as an epilogue. They have no gradients.
//
// One GEMM microkernel (prepacked_microkernels.h) reads its left operand through an indirection buffer (patch_table.h),
// and prefetches the next weights while it multiplies. The direct, Winograd and transposed methods all run on it
// (methods.h); depthwise convolution has its own loops. The graph pass that packs a weight chooses the method.

namespace tenslet::detail {

/// float16, bfloat16 and float32.
inline constexpr std::span<const DType> weight_dtypes = floating_dtypes.first(3);

void list_reference_packed(KernelList& list);
void list_simd_packed(KernelList& list);

}  // namespace tenslet::detail
