#pragma once

#include "tenslet/tensor.h"

// Recognises constants that a graph uses as it would use weights, but that must not be trained: attention masks, causal
// matrices and position tables. ONNX does not mark them, so they are told by their values.

namespace tenslet::detail {

/// Whether a constant masks out elements of the value that it multiplies or, if `is_added`, is added to.
bool is_mask(const Tensor& constant, bool is_added);

/// Whether a constant that is added to attention scores has the form of a mask, but masks out nothing.
bool is_open_mask(const Tensor& constant);

/// Whether multiplying by this matrix gives a causal (prefix) sum or mean.
bool is_causal_matrix(const Tensor& constant);

/// Whether each column is the sine or the cosine of a multiple of the row's number, as in a table of sinusoidal or
/// rotary positions, or a Fourier basis.
bool is_sinusoidal(const Tensor& constant);

}  // namespace tenslet::detail
