#pragma once

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The kernel of "packed_conv" for ConvMethod::depthwise, where each channel is a group. The packed weight is
/// a contiguous float32 `[taps..., channels]`.
void depthwise_conv(const KernelCall& call);

}  // namespace tenslet::detail
