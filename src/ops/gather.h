#pragma once

#include "tenslet/op_attributes.h"
#include "tenslet/tensor.h"

// The primitives that every kind of indexing by tensors comes down to.

namespace tenslet::detail {

/// Index tensors, and which axes they index.
struct Selector {
  IndexAttributes attributes;
  TensorList indices;

  /// A copy of the selected elements.
  Tensor read(const Tensor& x) const;

  /// A copy of `x`, promoted with the values, with those stored in the selected elements or added to them.
  Tensor stored(const Tensor& x, Operand values) const;
  Tensor added(const Tensor& x, Operand values) const;

  /// Stores the values in `x` itself, under the rules for writes.
  void write(Tensor x, Operand values) const;
};

/// The elements where a mask of the same shape is true, as a vector.
Tensor masked_select(const Tensor& x, const Tensor& mask);

}  // namespace tenslet::detail
