#pragma once

#include "tenslet/tensor.h"

namespace tenslet {

/// The matrix product over the last two axes; the others broadcast. A vector counts as a row on the left and as a
/// column on the right, and that axis is dropped from the result. Takes any strides and any dtypes but two bools:
/// 16-bit floats accumulate in float32, and integers wrap. Throws ShapeError if the inner extents differ.
Tensor matmul(const Tensor& x1, const Tensor& x2);

}  // namespace tenslet
