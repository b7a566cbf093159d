#pragma once

#include <array>

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

inline constexpr std::array quantized_dtypes{DType::uint8, DType::int8, DType::uint16, DType::int16, DType::int32};
inline constexpr std::span<const DType> byte_dtypes = std::span(quantized_dtypes).first(2);

void list_reference_quantized(KernelList& list);
void list_simd_quantization(KernelList& list);
void list_simd_integer_products(KernelList& list);

}  // namespace tenslet::detail
