#pragma once

#include <memory>

#include "tenslet/tensor.h"

// Gives a parameter other memory, as `Module::to` and Python's `parameter.data = x` do. A TensorImpl's layout never
// changes, since views, plans and the tape rely on it. So the parameter's handle is rebound to a new one, which takes
// over the id, and optimizers find the new one through `follow`.

namespace tenslet::detail {

/// Makes `handle` a tensor on the memory of `values`, with its old id and `requires_grad`. It keeps its gradient if the
/// shape, dtype and device are the same. Other handles and views keep the old memory, which counts as written, so that
/// plans that captured it are traced again. Throws DTypeError if the new dtype cannot have a gradient that is required.
void replace_data(Tensor& handle, const Tensor& values);

/// A handle to the tensor that `replace_data` keeps up to date.
std::shared_ptr<const Tensor> follow(const Tensor& tensor);

}  // namespace tenslet::detail
