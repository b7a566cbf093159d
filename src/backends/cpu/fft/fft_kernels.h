#pragma once

#include <array>

#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

/// Lists one function for the three ops, which it tells apart by their dtypes. Inputs come promoted.
inline void add_fft_kernels(KernelList& list, KernelFunction function) {
  constexpr std::array spectra{DType::complex64, DType::complex128};
  add_kernels(list, "fft", spectra, function);
  add_kernels(list, "rfft", std::array{DType::float32, DType::float64}, function);
  add_kernels(list, "irfft", spectra, function);
}

void list_reference_fft(KernelList& list);
void list_simd_fft(KernelList& list);

}  // namespace tenslet::detail
