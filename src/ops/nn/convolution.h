#pragma once

#include <optional>
#include <string_view>

#include "tenslet/nn/convolution_attributes.h"
#include "tenslet/registry.h"
#include "tenslet/tensor.h"

namespace tenslet::detail {

/// The ops "conv" and "conv_transpose", for callers that pad the two ends of an axis differently. The input may lack
/// the batch axis, and errors start with `name`.
Tensor convolve(std::string_view name, const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                const ConvAttributes& attributes);
Tensor convolve_transposed(std::string_view name, const Tensor& input, const Tensor& weight,
                           const std::optional<Tensor>& bias, const ConvAttributes& attributes);

/// The shape of a convolution's result, after checking the shapes of a batch and a weight against each other.
Shape convolved_shape(std::string_view name, const Shape& input, const Shape& weight, const ConvAttributes& attributes,
                      bool is_transposed);

/// The strides that every convolution gives its result.
Strides channels_last_strides(const Shape& shape);

/// Adds the ops and their kernels to the global registry, once.
void register_convolution();

/// Only `register_convolution` calls this, so that a program with no convolution links none.
void register_convolution_ops(KernelRegistry& registry);

}  // namespace tenslet::detail
