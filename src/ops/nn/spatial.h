#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tenslet/nn/spatial_attributes.h"
#include "tenslet/registry.h"

// What the shape rules of pooling and resampling share.

namespace tenslet::detail {

/// Adds their ops and kernels to the global registry, the first time that it is called.
void register_spatial();

void register_pooling_ops(KernelRegistry& registry);
void register_resampling_ops(KernelRegistry& registry);

/// Whether the channels of a tensor of shape (batch, channels, ...) lie closer together than its spatial elements.
bool has_channels_innermost(const Tensor& x);

/// Declares an output of the first input's batch and channels, with these spatial extents.
void add_spatial_output(ShapeContext& context, DType dtype, const Shape& extents, bool channels_last);

/// Throws ShapeError unless the first input is (batch, channels, extents...), with 1 to 3 extents.
void check_spatial_input(const ShapeContext& context, const Shape& extents);

/// Throws ShapeError for windows that are malformed, or whose positions could overflow.
void check_windows(std::string_view op, const PoolAxis& axis);

void check_real_floating(std::string_view op, DType dtype);

/// Applies "resample" to a tensor of shape (batch, channels, ...), and keeps it channels-last if it is.
Tensor resample(const Tensor& x, ResampleAttributes attributes);

}  // namespace tenslet::detail
