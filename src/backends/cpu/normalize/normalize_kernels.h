#pragma once

#include "backends/cpu/kernel_list.h"

// The CPU's kernels for batch, instance, group, layer and RMS normalisation, forward and backward. A tensor of any
// layout and floating dtype comes in, with its weight and bias, and the normalised tensor goes out in the same memory
// order. Every input comes in its own dtype, for the reference kernels too.
//
// tiles.h cuts the operands into tiles with contiguous rows, and normalize_simd.h has the vector loops over a tile.
// Sums are accumulated in doubles inside a kernel, but a float32 op has no float64 operand.

namespace tenslet::detail {

void list_reference_normalization(KernelList& list);
void list_simd_channel_norm(KernelList& list);
void list_simd_layer_norm(KernelList& list);

}  // namespace tenslet::detail
