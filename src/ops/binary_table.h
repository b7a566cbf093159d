#pragma once

// One row for each elementwise op of two operands, with the columns of unary_table.h. The gradient is evaluated for
// each operand that needs one, in the terms of BinaryBackward in binary.cpp, and the formulas are in x1 and x2.

// clang-format off
#define TENSLET_BINARY_OPS(ROW)                                                                                        \
  ROW(add, arithmetic, "x1 + x2.",                                                                                     \
      any, nothing, "(W)x1 + (W)x2", g(), "Add")                                                                       \
  ROW(subtract, arithmetic, "x1 - x2.",                                                                                \
      numeric, nothing, "(W)x1 - (W)x2", is_first() ? g() : -g(), "Sub")                                               \
  ROW(multiply, arithmetic, "x1 * x2.",                                                                                \
      any, other_inputs, "(W)x1 * (W)x2", g_with_other(multiply_op), "Mul")                                            \
  ROW(divide, arithmetic, "x1 / x2; integers give float32.",                                                           \
      floating, inputs, "x1 / x2", divide_gradient(*this), "Div")                                                      \
  ROW(floor_divide, arithmetic, "x1 // x2; an integer over 0 gives 0.",                                                \
      real_numeric, nothing, "F(floor_divide)(x1, x2)", Tensor())                                                      \
  ROW(trunc_divide, arithmetic, "trunc(x1 / x2), as C divides integers.",                                              \
      real_numeric, nothing, "F(trunc_divide)(x1, x2)", Tensor())                                                      \
  ROW(remainder, arithmetic, "x1 % x2, with the sign of x2, as in Python.",                                            \
      real_numeric, inputs, "F(remainder)(x1, x2)", remainder_gradient(*this))                                         \
  ROW(fmod, arithmetic, "The remainder with the sign of x1, as in C.",                                                 \
      real_numeric, inputs, "F(fmod)(x1, x2)", fmod_gradient(*this))                                                   \
  ROW(pow, arithmetic, "x1 ** x2.",                                                                                    \
      numeric, inputs, "F(pow)(x1, x2)", pow_gradient(*this), "Pow")                                                   \
  ROW(maximum, comparison, "The greater of the two; NaN if either is.",                                                \
      real, inputs, "MAXIMUM(x1, x2)", maximum_gradient(*this), "Max")                                                 \
  ROW(minimum, comparison, "The lesser of the two; NaN if either is.",                                                 \
      real, inputs, "MINIMUM(x1, x2)", minimum_gradient(*this), "Min")                                                 \
  ROW(atan2, exponential, "The angle of the point (x2, x1).",                                                          \
      real_floating, inputs, "atan2(x1, x2)", atan2_gradient(*this))                                                   \
  ROW(hypot, arithmetic, "sqrt(x1 ** 2 + x2 ** 2), without overflow.",                                                 \
      real_floating, inputs, "hypot(x1, x2)", hypot_gradient(*this))                                                   \
  ROW(logaddexp, exponential, "log(exp(x1) + exp(x2)), without overflow.",                                             \
      real_floating, inputs, "F(log_add_exp)(x1, x2)", logaddexp_gradient(*this))                                      \
  ROW(copysign, arithmetic, "The magnitude of x1 with the sign of x2.",                                                \
      real_floating, inputs, "copysign(x1, x2)", copysign_gradient(*this))                                             \
  ROW(nextafter, arithmetic, "The float that follows x1 toward x2.",                                                   \
      real_floating, nothing, "F(next_after)(x1, x2)", is_first() ? g() : Tensor())                                    \
  ROW(complex, arithmetic, "x1 + x2 * 1j.",                                                                            \
      parts, nothing, "T_COMPLEX(x1, x2)", is_first() ? real(g()) : imag(g()))                                         \
  ROW(equal, comparison, "x1 == x2.",                                                                                  \
      predicate, nothing, "x1 == x2", nullptr, "Equal")                                                                \
  ROW(not_equal, comparison, "x1 != x2.",                                                                              \
      predicate, nothing, "x1 != x2", nullptr, AS(logical_not(x1 == x2)))                                              \
  ROW(less, comparison, "x1 < x2.",                                                                                    \
      real_predicate, nothing, "x1 < x2", nullptr, "Less")                                                             \
  ROW(less_equal, comparison, "x1 <= x2.",                                                                             \
      real_predicate, nothing, "x1 <= x2", nullptr, "LessOrEqual")                                                     \
  ROW(greater, comparison, "x1 > x2.",                                                                                 \
      real_predicate, nothing, "x1 > x2", nullptr, "Greater")                                                          \
  ROW(greater_equal, comparison, "x1 >= x2.",                                                                          \
      real_predicate, nothing, "x1 >= x2", nullptr, "GreaterOrEqual")                                                  \
  ROW(logical_and, logic, "True where neither is zero.",                                                               \
      logical, nothing, "x1 & x2", nullptr)                                                                            \
  ROW(logical_or, logic, "True unless both are zero.",                                                                 \
      logical, nothing, "x1 | x2", nullptr)                                                                            \
  ROW(logical_xor, logic, "True where exactly one is zero.",                                                           \
      logical, nothing, "x1 ^ x2", nullptr)                                                                            \
  ROW(bitwise_and, logic, "x1 & x2.",                                                                                  \
      bits, nothing, "x1 & x2", nullptr)                                                                               \
  ROW(bitwise_or, logic, "x1 | x2.",                                                                                   \
      bits, nothing, "x1 | x2", nullptr)                                                                               \
  ROW(bitwise_xor, logic, "x1 ^ x2.",                                                                                  \
      bits, nothing, "x1 ^ x2", nullptr)                                                                               \
  ROW(bitwise_left_shift, logic, "x1 << x2; a count out of range gives 0.",                                            \
      integer, nothing, "(u64)x2 < T_BITS ? (W)x1 << x2 : 0", nullptr)                                                 \
  ROW(bitwise_right_shift, logic, "x1 >> x2; signed integers keep their sign.",                                        \
      integer, nothing, "(u64)x2 < T_BITS ? x1 >> x2 : (T)-(x1 < 0)", nullptr)
// clang-format on
