#pragma once

// One row for each elementwise op of two operands, with the columns of unary_table.h. The gradient is evaluated for
// each operand that needs one, in the terms of BinaryBackward in binary.cpp, and a formula for export is in x1 and x2.

// clang-format off
#define TENSLET_BINARY_OPS(ROW)                                                                                        \
  ROW(add, arithmetic, "x1 + x2.",                                                                                     \
      any, nothing, g(), "Add")                                                                                        \
  ROW(subtract, arithmetic, "x1 - x2.",                                                                                \
      numeric, nothing, is_first() ? g() : -g(), "Sub")                                                                \
  ROW(multiply, arithmetic, "x1 * x2.",                                                                                \
      any, other_inputs, g_with_other(multiply_op), "Mul")                                                             \
  ROW(divide, arithmetic, "x1 / x2; integers give float32.",                                                           \
      floating, inputs, divide_gradient(*this), "Div")                                                                 \
  ROW(floor_divide, arithmetic, "x1 // x2; an integer over 0 gives 0.",                                                \
      real_numeric, nothing, Tensor())                                                                                 \
  ROW(trunc_divide, arithmetic, "trunc(x1 / x2), as C divides integers.",                                              \
      real_numeric, nothing, Tensor())                                                                                 \
  ROW(remainder, arithmetic, "x1 % x2, with the sign of x2, as in Python.",                                            \
      real_numeric, inputs, remainder_gradient(*this))                                                                 \
  ROW(fmod, arithmetic, "The remainder with the sign of x1, as in C.",                                                 \
      real_numeric, inputs, fmod_gradient(*this))                                                                      \
  ROW(pow, arithmetic, "x1 ** x2.",                                                                                    \
      numeric, inputs, pow_gradient(*this), "Pow")                                                                     \
  ROW(maximum, comparison, "The greater of the two; NaN if either is.",                                                \
      real, inputs, maximum_gradient(*this), "Max")                                                                    \
  ROW(minimum, comparison, "The lesser of the two; NaN if either is.",                                                 \
      real, inputs, minimum_gradient(*this), "Min")                                                                    \
  ROW(atan2, exponential, "The angle of the point (x2, x1).",                                                          \
      real_floating, inputs, atan2_gradient(*this))                                                                    \
  ROW(hypot, arithmetic, "sqrt(x1 ** 2 + x2 ** 2), without overflow.",                                                 \
      real_floating, inputs, hypot_gradient(*this))                                                                    \
  ROW(logaddexp, exponential, "log(exp(x1) + exp(x2)), without overflow.",                                             \
      real_floating, inputs, logaddexp_gradient(*this))                                                                \
  ROW(copysign, arithmetic, "The magnitude of x1 with the sign of x2.",                                                \
      real_floating, inputs, copysign_gradient(*this))                                                                 \
  ROW(nextafter, arithmetic, "The float that follows x1 toward x2.",                                                   \
      real_floating, nothing, is_first() ? g() : Tensor())                                                             \
  ROW(complex, arithmetic, "x1 + x2 * 1j.",                                                                            \
      parts, nothing, is_first() ? real(g()) : imag(g()))                                                              \
  ROW(equal, comparison, "x1 == x2.",                                                                                  \
      predicate, nothing, nullptr, "Equal")                                                                            \
  ROW(not_equal, comparison, "x1 != x2.",                                                                              \
      predicate, nothing, nullptr, AS(logical_not(x1 == x2)))                                                          \
  ROW(less, comparison, "x1 < x2.",                                                                                    \
      real_predicate, nothing, nullptr, "Less")                                                                        \
  ROW(less_equal, comparison, "x1 <= x2.",                                                                             \
      real_predicate, nothing, nullptr, "LessOrEqual")                                                                 \
  ROW(greater, comparison, "x1 > x2.",                                                                                 \
      real_predicate, nothing, nullptr, "Greater")                                                                     \
  ROW(greater_equal, comparison, "x1 >= x2.",                                                                          \
      real_predicate, nothing, nullptr, "GreaterOrEqual")                                                              \
  ROW(logical_and, logic, "True where neither is zero.",                                                               \
      logical, nothing, nullptr)                                                                                       \
  ROW(logical_or, logic, "True unless both are zero.",                                                                 \
      logical, nothing, nullptr)                                                                                       \
  ROW(logical_xor, logic, "True where exactly one is zero.",                                                           \
      logical, nothing, nullptr)                                                                                       \
  ROW(bitwise_and, logic, "x1 & x2.",                                                                                  \
      bits, nothing, nullptr)                                                                                          \
  ROW(bitwise_or, logic, "x1 | x2.",                                                                                   \
      bits, nothing, nullptr)                                                                                          \
  ROW(bitwise_xor, logic, "x1 ^ x2.",                                                                                  \
      bits, nothing, nullptr)                                                                                          \
  ROW(bitwise_left_shift, logic, "x1 << x2; a count out of range gives 0.",                                            \
      integer, nothing, nullptr)                                                                                       \
  ROW(bitwise_right_shift, logic, "x1 >> x2; signed integers keep their sign.",                                        \
      integer, nothing, nullptr)
// clang-format on
