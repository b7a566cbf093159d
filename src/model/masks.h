#pragma once

#include "tenslet/tensor.h"

// Recognises constants that a graph uses as it would use weights, but that must not be trained: attention masks, causal
// matrices and position tables. ONNX does not mark them, so they are told by their values.

namespace tenslet::detail {

/// Whether a constant that multiplies a value, or `is_added` to it, hides some of its elements.
bool is_mask(const Tensor& constant, bool is_added);

/// Whether a constant that is added to attention's scores is a mask that hides none of them.
bool is_open_mask(const Tensor& constant);

/// Whether a product by this matrix sums or averages the positions up to each one.
bool is_causal_matrix(const Tensor& constant);

/// Whether each column is the sine or the cosine of a multiple of the row's number, as in a table of sinusoidal or
/// rotary positions, or a Fourier basis.
bool is_sinusoidal(const Tensor& constant);

}  // namespace tenslet::detail
