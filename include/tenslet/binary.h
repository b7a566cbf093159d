#pragma once

#include <concepts>
#include <optional>
#include <type_traits>
#include <utility>

#include "tenslet/tensor.h"

// Elementwise functions of two or three operands, each a tensor or a plain number. Shapes broadcast, or it is a
// ShapeError. Dtypes combine by `promote_types`; a plain number takes the tensor's dtype unless it is of a higher kind,
// and an integer that this dtype cannot hold is a DTypeError. The result takes its operands' memory order.
// Whatever depends on an order, as `less`, `maximum` and `remainder` do, refuses complex numbers.
//
// In arithmetic with 16-bit floats a plain number is a float32, and only the result is rounded. A comparison rounds the
// number, unless that would make it zero or infinite.

namespace tenslet {

// Integers wrap on overflow. On bools, `add` is "or" and `multiply` is "and".

Tensor add(Operand x1, Operand x2);
Tensor subtract(Operand x1, Operand x2);
Tensor multiply(Operand x1, Operand x2);
/// True division; integers give float32.
Tensor divide(Operand x1, Operand x2);
/// The floor of the exact quotient, as Python's `//`; `floor(x1 / x2)` if either is infinite. Here and in the next
/// three, an integer divided by zero gives 0.
Tensor floor_divide(Operand x1, Operand x2);
/// `trunc(x1 / x2)`, as C divides integers.
Tensor trunc_divide(Operand x1, Operand x2);
/// The remainder with the sign of `x2`, as Python's `%`.
Tensor remainder(Operand x1, Operand x2);
/// The remainder with the sign of `x1`, as C's `%`.
Tensor fmod(Operand x1, Operand x2);
/// `x1` to the power `x2`. An integer to a negative power is truncated, so it is 0 unless `x1` is 1 or -1.
Tensor pow(Operand x1, Operand x2);
/// The greater of the two, or NaN if either is NaN. Equal operands share the gradient.
Tensor maximum(Operand x1, Operand x2);
Tensor minimum(Operand x1, Operand x2);

// These take real numbers, and give float32 for bool and integer operands.

/// The angle of the point `(x2, x1)`.
Tensor atan2(Operand x1, Operand x2);
/// `sqrt(x1 * x1 + x2 * x2)`, without overflow.
Tensor hypot(Operand x1, Operand x2);
/// `log(exp(x1) + exp(x2))`, without overflow.
Tensor logaddexp(Operand x1, Operand x2);
/// The magnitude of `x1` with the sign of `x2`.
Tensor copysign(Operand x1, Operand x2);
/// The value of the dtype that follows `x1` in the direction of `x2`.
Tensor nextafter(Operand x1, Operand x2);

/// The complex numbers with real parts `x1` and imaginary parts `x2`: complex128 for float64, and otherwise complex64.
Tensor complex(Operand x1, Operand x2);

// These give bool. Comparing with an integer that the tensor's dtype cannot hold gives the exact answer.

Tensor equal(Operand x1, Operand x2);
Tensor not_equal(Operand x1, Operand x2);
Tensor less(Operand x1, Operand x2);
Tensor less_equal(Operand x1, Operand x2);
Tensor greater(Operand x1, Operand x2);
Tensor greater_equal(Operand x1, Operand x2);
/// Any value but zero counts as true.
Tensor logical_and(Operand x1, Operand x2);
Tensor logical_or(Operand x1, Operand x2);
Tensor logical_xor(Operand x1, Operand x2);

// These take integers, and the first three take bools too.

Tensor bitwise_and(Operand x1, Operand x2);
Tensor bitwise_or(Operand x1, Operand x2);
Tensor bitwise_xor(Operand x1, Operand x2);
/// A count that is negative, or not less than the width, shifts every bit out.
Tensor bitwise_left_shift(Operand x1, Operand x2);
/// Signed integers keep their sign.
Tensor bitwise_right_shift(Operand x1, Operand x2);

/// `x1` where `condition`, which must be bool, is true, and `x2` elsewhere.
Tensor where(Tensor condition, Operand x1, Operand x2);

/// `minimum(maximum(x, min), max)` in one pass; either bound may be absent. `x` gets the gradient at the bounds too.
Tensor clip(Tensor x, std::optional<Operand> min, std::optional<Operand> max = std::nullopt);

namespace detail {
/// Keeps the operators from applying to two plain numbers, such as two `Float16`.
template <class Left, class Right>
concept TensorOperands =
    (std::same_as<std::remove_cvref_t<Left>, Tensor> || std::same_as<std::remove_cvref_t<Right>, Tensor>) &&
    std::convertible_to<Left, Operand> && std::convertible_to<Right, Operand>;
}  // namespace detail

#define TENSLET_OPERATOR(symbol, function)                                 \
  template <class Left, class Right>                                       \
    requires detail::TensorOperands<Left, Right>                           \
  Tensor operator symbol(Left&& left, Right&& right) {                     \
    return function(std::forward<Left>(left), std::forward<Right>(right)); \
  }

TENSLET_OPERATOR(+, add)
TENSLET_OPERATOR(-, subtract)
TENSLET_OPERATOR(*, multiply)
TENSLET_OPERATOR(/, divide)
TENSLET_OPERATOR(%, remainder)
TENSLET_OPERATOR(==, equal)
TENSLET_OPERATOR(!=, not_equal)
TENSLET_OPERATOR(<, less)
TENSLET_OPERATOR(<=, less_equal)
TENSLET_OPERATOR(>, greater)
TENSLET_OPERATOR(>=, greater_equal)
TENSLET_OPERATOR(&, bitwise_and)
TENSLET_OPERATOR(|, bitwise_or)
TENSLET_OPERATOR(^, bitwise_xor)
TENSLET_OPERATOR(<<, bitwise_left_shift)
TENSLET_OPERATOR(>>, bitwise_right_shift)

#undef TENSLET_OPERATOR

}  // namespace tenslet
