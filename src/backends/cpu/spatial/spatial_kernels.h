#pragma once

#include "backends/cpu/kernel_list.h"

// The CPU's kernels for max pooling, resampling (interpolation and average pooling) and grid sampling, each with the
// adjoint that is its gradient. An `[N, C, ...]` tensor of any layout comes in, and one with other spatial extents goes
// out. The vector loops run along the channels, so channels-last data is used in place, and other layouts are
// transposed tile by tile in the cache. That way one loop serves every layout and window.
//
// A *tap* is one input element of a resampling filter, with its weight. A *place* is the position of a maximum inside
// its pooling window, which the forward pass records for the gradient.

namespace tenslet::detail {

void list_reference_spatial(KernelList& list);
void list_simd_max_pool(KernelList& list);
void list_simd_resample(KernelList& list);
void list_simd_grid_sample(KernelList& list);

}  // namespace tenslet::detail
