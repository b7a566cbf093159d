#pragma once

#include <optional>

#include "base/fused_attributes.h"
#include "tenslet/op.h"
#include "tenslet/registry.h"

// Products and convolutions whose weights were laid out for the kernel beforehand. Each op takes an input, the packed
// weight, and what its Epilogue asks for. A weight is float32, float16 or bfloat16, with any strides; a 16-bit one
// stays 16-bit unless it is scaled. `scale`, a float32 for each channel of the result, is multiplied into it.
// Winograd's and the depthwise method always keep float32. The result of a product, or of a direct convolution, may be
// its residual itself. Padding is multiplied as zeros, so a weight that is not finite may give NaN where the plain op
// gives a number or an infinity. In Winograd's methods an infinity times a weight of 0 may be infinite, and not NaN.

namespace tenslet::detail {

extern const OpDef packed_matmul_op;
extern const OpDef packed_conv_op;

/// Adds these ops and their kernels to the registry, once.
void register_packed();

/// Only `register_packed` calls this, so that a program that compiles nothing links none of them.
void register_packed_ops(KernelRegistry& registry);

/// For a `[K, columns]` weight.
Tensor pack_matrix(const Tensor& weight, const std::optional<Tensor>& scale);

/// The fastest method for these shapes; nothing if the plain op has to serve.
std::optional<ConvMethod> choose_conv_method(const TensorSpec& input, const TensorSpec& weight,
                                             const ConvAttributes& convolution, bool is_transposed);

/// The result depends on the method and on `convolution.groups`, and not on any input's shape.
Tensor pack_conv_weight(const Tensor& weight, const std::optional<Tensor>& scale, const ConvAttributes& convolution,
                        ConvMethod method);

}  // namespace tenslet::detail
