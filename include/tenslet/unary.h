#pragma once

#include "tenslet/tensor.h"

// Elementwise functions of one tensor. The result has the input's shape and memory order. The tensor is taken by value
// so that a temporary's memory can be reused. A dtype that a function does not take is a DTypeError.

namespace tenslet {

// These keep the dtype. Integers wrap, so the `abs` of the most negative one is itself. `floor`, `ceil`, `trunc` and
// `relu` refuse complex numbers.

/// The magnitude, which for a complex number is real.
Tensor abs(Tensor x);
/// A copy.
Tensor positive(const Tensor& x);
/// The complex conjugate; a copy of a real tensor.
Tensor conj(Tensor x);
Tensor negative(Tensor x);
inline Tensor neg(Tensor x) { return negative(std::move(x)); }
/// `x / abs(x)`, and 0 for 0.
Tensor sign(Tensor x);
Tensor square(Tensor x);
Tensor floor(Tensor x);
Tensor ceil(Tensor x);
Tensor trunc(Tensor x);
/// Rounds to the nearest integer, ties to even.
Tensor round(Tensor x);
/// `maximum(x, 0)`.
Tensor relu(Tensor x);
/// Inverts every bit of an integer, or negates a bool.
Tensor bitwise_invert(Tensor x);

// These give float32 for bool and integer inputs. docs/accuracy.md has the error of each. Those up to
// `atanh` take complex numbers too, with the branch cuts of C99.

Tensor sqrt(Tensor x);
/// `1 / sqrt(x)`.
Tensor rsqrt(Tensor x);
Tensor reciprocal(Tensor x);
Tensor exp(Tensor x);
Tensor exp2(Tensor x);
/// `exp(x) - 1`, accurate near 0.
Tensor expm1(Tensor x);
Tensor log(Tensor x);
Tensor log2(Tensor x);
Tensor log10(Tensor x);
/// `log(1 + x)`, accurate near 0.
Tensor log1p(Tensor x);
Tensor sin(Tensor x);
Tensor cos(Tensor x);
Tensor tan(Tensor x);
Tensor asin(Tensor x);
Tensor acos(Tensor x);
Tensor atan(Tensor x);
Tensor sinh(Tensor x);
Tensor cosh(Tensor x);
Tensor tanh(Tensor x);
Tensor asinh(Tensor x);
Tensor acosh(Tensor x);
Tensor atanh(Tensor x);
Tensor erf(Tensor x);
/// `1 - erf(x)`, accurate for large `x`.
Tensor erfc(Tensor x);
/// `1 / (1 + exp(-x))`.
Tensor sigmoid(Tensor x);
/// `x * sigmoid(x)`.
Tensor silu(Tensor x);
/// `log(1 + exp(x))`, without overflow.
Tensor softplus(Tensor x);
/// `x` where it is positive, and `negative_slope * x` elsewhere.
Tensor leaky_relu(Tensor x, double negative_slope = 0.01);
/// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
Tensor elu(Tensor x, double alpha = 1.0);

enum class GeluApproximation : std::uint8_t { none, tanh };

/// `x` times the normal distribution function of `x`, or its approximation by tanh.
Tensor gelu(Tensor x, GeluApproximation approximate = GeluApproximation::none);

// The parts of complex numbers.

/// A view of the real parts, which shares storage; a real tensor itself.
Tensor real(const Tensor& x);
/// A view of the imaginary parts, which shares storage; zeros for a real tensor.
Tensor imag(const Tensor& x);
/// `atan2(imag(x), real(x))`.
Tensor angle(const Tensor& x);

// These give bool. All but `signbit` take any dtype.

/// True where `x` is zero.
Tensor logical_not(Tensor x);
Tensor isnan(Tensor x);
Tensor isinf(Tensor x);
Tensor isfinite(Tensor x);
/// True where the sign bit is set, as it is in -0.0.
Tensor signbit(Tensor x);

inline Tensor operator-(Tensor x) { return negative(std::move(x)); }
inline Tensor operator~(Tensor x) { return bitwise_invert(std::move(x)); }

}  // namespace tenslet
