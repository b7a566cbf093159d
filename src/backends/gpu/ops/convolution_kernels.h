#pragma once

#include "backends/gpu/ops/convolution.h"

// The host's side of kernels/convolution.cl. No operand is empty.

namespace tenslet::detail::gpu {

/// The op "conv", or "conv_transpose".
void launch_convolution(const DeviceOperand& y, const DeviceOperand& x, const DeviceOperand& weight,
                        const ConvAttributes& attributes, bool is_transposed, const ConvolutionEpilogue& epilogue);

void launch_weight_gradient(const DeviceOperand& result, const DeviceOperand& x, const DeviceOperand& grad,
                            const ConvAttributes& attributes);

void launch_bias_gradient(const DeviceOperand& result, const DeviceOperand& grad);

/// Applies an epilogue in place, unless it has nothing to do.
void launch_epilogue(const DeviceOperand& y, const ConvolutionEpilogue& epilogue);

}  // namespace tenslet::detail::gpu
