#pragma once

// One row for each elementwise op of two operands: its name, its Typing, what its gradient keeps, its gradient in
// binary.cpp, and its Python docstring.

// clang-format off
#define TENSLET_BINARY_OPS(ROW)                                                                                        \
  ROW(add,           any,            nothing,      add_gradient,       "x1 + x2.")                                     \
  ROW(subtract,      numeric,        nothing,      subtract_gradient,  "x1 - x2.")                                     \
  ROW(multiply,      any,            other_inputs, multiply_gradient,  "x1 * x2.")                                     \
  ROW(divide,        floating,       inputs,       divide_gradient,    "x1 / x2; integers give float32.")              \
  ROW(floor_divide,  real_numeric,   nothing,      zero_gradient,      "x1 // x2; an integer over 0 gives 0.")         \
  ROW(trunc_divide,  real_numeric,   nothing,      zero_gradient,      "trunc(x1 / x2), as C divides integers.")       \
  ROW(remainder,     real_numeric,   inputs,       remainder_gradient, "x1 % x2, with the sign of x2, as in Python.")  \
  ROW(fmod,          real_numeric,   inputs,       fmod_gradient,      "The remainder with the sign of x1, as in C.")  \
  ROW(pow,           numeric,        inputs,       pow_gradient,       "x1 ** x2.")                                    \
  ROW(maximum,       real,           inputs,       maximum_gradient,   "The greater of the two; NaN if either is.")    \
  ROW(minimum,       real,           inputs,       minimum_gradient,   "The lesser of the two; NaN if either is.")     \
  ROW(atan2,         real_floating,  inputs,       atan2_gradient,     "The angle of the point (x2, x1).")             \
  ROW(hypot,         real_floating,  inputs,       hypot_gradient,     "sqrt(x1 ** 2 + x2 ** 2), without overflow.")   \
  ROW(logaddexp,     real_floating,  inputs,       logaddexp_gradient, "log(exp(x1) + exp(x2)), without overflow.")    \
  ROW(copysign,      real_floating,  inputs,       copysign_gradient,  "The magnitude of x1 with the sign of x2.")     \
  ROW(nextafter,     real_floating,  nothing,      nextafter_gradient, "The float that follows x1 toward x2.")         \
  ROW(complex,       parts,          nothing,      complex_gradient,   "x1 + x2 * 1j.")                                \
  ROW(equal,         predicate,      nothing,      nullptr,            "x1 == x2.")                                    \
  ROW(not_equal,     predicate,      nothing,      nullptr,            "x1 != x2.")                                    \
  ROW(less,          real_predicate, nothing,      nullptr,            "x1 < x2.")                                     \
  ROW(less_equal,    real_predicate, nothing,      nullptr,            "x1 <= x2.")                                    \
  ROW(greater,       real_predicate, nothing,      nullptr,            "x1 > x2.")                                     \
  ROW(greater_equal, real_predicate, nothing,      nullptr,            "x1 >= x2.")                                    \
  ROW(logical_and,   logical,        nothing,      nullptr,            "True where neither is zero.")                  \
  ROW(logical_or,    logical,        nothing,      nullptr,            "True unless both are zero.")                   \
  ROW(logical_xor,   logical,        nothing,      nullptr,            "True where exactly one is zero.")              \
  ROW(bitwise_and,   bits,           nothing,      nullptr,            "x1 & x2.")                                     \
  ROW(bitwise_or,    bits,           nothing,      nullptr,            "x1 | x2.")                                     \
  ROW(bitwise_xor,   bits,           nothing,      nullptr,            "x1 ^ x2.")                                     \
  ROW(bitwise_left_shift, integer,   nothing,      nullptr,            "x1 << x2; a count out of range gives 0.")      \
  ROW(bitwise_right_shift, integer,  nothing,      nullptr,            "x1 >> x2; signed integers keep their sign.")
// clang-format on
