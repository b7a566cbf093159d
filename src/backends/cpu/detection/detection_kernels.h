#pragma once

#include "backends/cpu/kernel_list.h"

// The CPU's kernels for object detection. Non-maximum suppression takes boxes and scores, and gives the boxes that are
// kept. RoIAlign takes feature maps and regions, and gives a small grid of pooled features for each region. Every input
// comes in its own dtype and layout, for the reference kernels too, with which they share the geometry in geometry.h.

namespace tenslet::detail {

void list_reference_detection(KernelList& list);
void list_simd_suppression(KernelList& list);
void list_simd_roi_align(KernelList& list);

}  // namespace tenslet::detail
