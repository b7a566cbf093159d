#pragma once

#include <deque>

#include "backends/cpu/elementwise/functor.h"

namespace tenslet::detail {

/// The reference kernel of each elementwise op and dtype. They compute rows of one element.
const std::deque<RowKernel>& reference_row_kernels();

}  // namespace tenslet::detail
