#pragma once

#include "backends/cpu/products/conv/conv_microkernels.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/convolution_attributes.h"

// Large float32 images under a filter of width 3 take Winograd's F(4, 3) along their rows, which halves the
// multiplications. The two-dimensional form would save more, but has larger rounding errors and moves more memory.
//
// The transforms mix a tile's pixels, so an infinity or NaN would spread to its neighbours. Both functions return false
// if they meet one, and the caller then computes the result directly. Images have contiguous channels.

namespace tenslet::detail {

/// Whether the functions below apply to a convolution, its transpose or the gradient of its weights, and pay.
bool suits_winograd(const ConvAttributes& attributes, const Shape& weight, const Shape& result, DType lane);

/// The weight is contiguous along the result's channels, and the bias may be null.
bool convolve_by_winograd(const ConvAttributes& attributes, bool transposed, const RawTensor& source,
                          const RawTensor& weight, const std::byte* bias, const RawTensor& result,
                          const KernelContext& context);

/// Writes the gradients of a weight whose axis 0 is contiguous, and of a bias unless that is null.
bool weight_gradient_by_winograd(const ConvAttributes& attributes, const RawTensor& input, const RawTensor& grad,
                                 const RawTensor& weight, const RawTensor* bias, const KernelContext& context);

}  // namespace tenslet::detail
