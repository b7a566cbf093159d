#pragma once

#include <array>

#include "backends/cpu/kernel_list.h"

// The kernels of quantized models. conversions.cpp quantizes, dequantizes, and finds the scale and zero point for
// dynamic quantization. products.cpp runs integer products and convolutions as one GEMM of uint8 rows by int8 weights,
// with exact int32 sums. Its result is those sums, or float32 after a fused scale and epilogue.
//
// The left operand is copied block by block, by im2col for a convolution (left_rows.h). The weight is packed in the
// layout of layout/packed_integers.h. The microkernel uses VNNI where the CPU has it, multiplies the raw bytes, and
// corrects for both zero points afterwards from the sums of the rows and the columns.

namespace tenslet::detail {

inline constexpr std::array quantized_dtypes{DType::uint8, DType::int8, DType::uint16, DType::int16, DType::int32};
inline constexpr std::span<const DType> byte_dtypes = std::span(quantized_dtypes).first(2);

void list_reference_quantized(KernelList& list);
void list_simd_quantization(KernelList& list);
void list_simd_integer_products(KernelList& list);

}  // namespace tenslet::detail
