#pragma once

#include <string_view>

#include "tenslet/tensor.h"

namespace tenslet::cli {

/// A checked conversion. A float may be rounded to another float, but may not overflow, and any other value must be
/// kept exactly. Otherwise it throws DTypeError, prefixed with `subject`, with the first value that does not fit.
Tensor converted(std::string_view subject, const Tensor& tensor, DType dtype);

}  // namespace tenslet::cli
