#pragma once

#include "backends/cpu/kernel_list.h"

// Convolution for eager calls and training: "conv", "conv_transpose" and "conv_weight_gradient", which are each other's
// gradients. They take tensors of any float dtype and strides, with one to three spatial axes, and pack the weight at
// each call.
//
// All three are an implicit GEMM on one microkernel (conv_microkernels.h). No im2col matrix is built: its element
// (pixel, k) is read in place, at the sum of the pixel's offset and k's (patches.h). Pixels are grouped by the taps
// that reach the input from them, so neither the padding nor the zeros of a transposed stride are multiplied. Large
// float32 layers with a filter of width 3 take Winograd's F(4, 3) (winograd.h).
//
// Here the source is the image that a kernel reads, and the result is the one that it writes.

namespace tenslet::detail {

void list_reference_convolution(KernelList& list);
void list_simd_convolution(KernelList& list);

}  // namespace tenslet::detail
