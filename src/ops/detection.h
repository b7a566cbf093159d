#pragma once

#include "tenslet/detection_attributes.h"
#include "tenslet/registry.h"

// The ops of object detectors, which detection_attributes.h describes.

namespace tenslet::detail {

/// A row of int64 for each box that is kept: its picture, its class and its number. It reads how many there are.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const NonMaxSuppressionAttributes& attributes);

Tensor roi_align(const Tensor& pictures, const Tensor& regions, const Tensor& indices,
                 const RoiAlignAttributes& attributes);

/// Adds the ops and their kernels to the global registry, once.
void register_detection();

void register_detection_ops(KernelRegistry& registry);

}  // namespace tenslet::detail
