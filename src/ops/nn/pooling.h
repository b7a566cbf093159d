#pragma once

#include <vector>

#include "tenslet/nn/pooling.h"
#include "tenslet/nn/spatial_attributes.h"

namespace tenslet::detail {

/// The op "max_pool" on a tensor of shape (batch, channels, ...), for callers that place the windows themselves.
Tensor window_maxima(const Tensor& x, std::vector<PoolAxis> axes);
nn::functional::MaxPoolResult indexed_window_maxima(const Tensor& x, const std::vector<PoolAxis>& axes);

}  // namespace tenslet::detail
