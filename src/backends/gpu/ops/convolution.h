#pragma once

#include "backends/gpu/runtime/launch.h"
#include "tenslet/nn/convolution_attributes.h"

namespace tenslet::detail::gpu {

/// What follows a convolution's sum, in this order, before the result is stored.
struct ConvolutionEpilogue {
  /// One value for each of the result's channels.
  const DeviceOperand* bias = nullptr;
  /// It has the result's shape and dtype, any strides, and no memory in common with it.
  const DeviceOperand* residual = nullptr;
  /// NaN stays NaN.
  bool relu = false;
};

/// Queues the op "conv" and an epilogue, for operands that its shape rule accepts. That is one launch, and a second if
/// the sum is split to fill the device or if cuDNN computes it. Any strides serve. The fastest are channels-last for
/// `x` and `y`, and `fastest_weight_strides` for the weight, which otherwise may be copied first.
void convolve(const DeviceOperand& y, const DeviceOperand& x, const DeviceOperand& weight,
              const ConvAttributes& attributes, const ConvolutionEpilogue& epilogue = {});

/// The dense strides into which a plan should copy a constant weight of `convolve`. They depend on whether TF32 is
/// allowed.
Strides fastest_weight_strides(GpuBackend& gpu, const TensorSpec& y, const Shape& x, const Shape& weight,
                               const ConvAttributes& attributes);

}  // namespace tenslet::detail::gpu
