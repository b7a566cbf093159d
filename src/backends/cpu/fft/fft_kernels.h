#pragma once

#include <array>

#include "backends/cpu/kernel_list.h"

// The fast Fourier transform along one axis: "fft", "rfft" and "irfft", for any length and strides, in O(n log n).
// fft.cpp finds a cached plan (plan.h), which is one of three methods:
// - many short lines: mixed-radix Cooley-Tukey, in place by decimation in frequency, with a line in each SIMD lane;
// - long lines, or few: the four-step FFT, which treats one line as a matrix, and so as many short lines;
// - lengths with a large prime factor: Bluestein's algorithm, a convolution done by the four-step FFT.
//
// A real transform of even length is a complex one of half the length, with a pass before or after that the code calls
// untangling.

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
