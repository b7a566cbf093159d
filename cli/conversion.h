#pragma once

#include <string_view>

#include "tenslet/tensor.h"

namespace tenslet::cli {

/// The tensor in another dtype. A float may be rounded to another float, but may not overflow, and any other value must
/// be kept exactly. Otherwise it throws DTypeError, which opens with `subject` and gives the first such value.
Tensor converted(std::string_view subject, const Tensor& tensor, DType dtype);

}  // namespace tenslet::cli
