#pragma once

#include <utility>

#include "tenslet/dtype.h"

namespace tenslet::detail {

/// The first and last values of a floating dtype in `[low, high)`. If it has none there, both are the nearest to `low`.
std::pair<double, double> uniform_bounds(DType dtype, double low, double high);

}  // namespace tenslet::detail
