#pragma once

#include "tenslet/op_attributes.h"
#include "tenslet/tensor.h"

// Gather and scatter, the primitives behind all advanced indexing (indexing by tensors).

namespace tenslet::detail {

/// Index tensors, and which axes they index.
struct Selector {
  IndexAttributes attributes;
  TensorList indices;

  /// A copy of the selected elements.
  Tensor read(const Tensor& x) const;

  /// A copy of `x`, promoted with the values' dtype, in which the values replace, or are added to, the selected
  /// elements.
  Tensor stored(const Tensor& x, Operand values) const;
  Tensor added(const Tensor& x, Operand values) const;

  /// Stores the values in `x` in place, with the same checks and autograd recording as any in-place write.
  void write(Tensor x, Operand values) const;
};

/// The elements where a mask of the same shape is true, as a vector.
Tensor masked_select(const Tensor& x, const Tensor& mask);

}  // namespace tenslet::detail
