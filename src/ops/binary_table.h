#pragma once

// One row for each elementwise op of two operands: its name, its Typing, what its gradient keeps, its gradient in
// binary.cpp, and its Python docstring.

// clang-format off
#define TENSLET_BINARY_OPS(ROW)                                                                                       \
  ROW(add,           any,       nothing,      add_gradient,       "x1 + x2.")                                         \
  ROW(subtract,      numeric,   nothing,      subtract_gradient,  "x1 - x2.")                                         \
  ROW(multiply,      any,       other_inputs, multiply_gradient,  "x1 * x2.")                                         \
  ROW(divide,        floating,  inputs,       divide_gradient,    "x1 / x2; integers give float32.")                  \
  ROW(floor_divide,  numeric,   nothing,      zero_gradient,      "floor(x1 / x2); an integer over zero gives 0.")    \
  ROW(trunc_divide,  numeric,   nothing,      zero_gradient,      "trunc(x1 / x2), as C divides integers.")           \
  ROW(remainder,     numeric,   inputs,       remainder_gradient, "The remainder with the sign of x2, as in Python.") \
  ROW(fmod,          numeric,   inputs,       fmod_gradient,      "The remainder with the sign of x1, as in C.")      \
  ROW(pow,           numeric,   inputs,       pow_gradient,       "x1 ** x2.")                                        \
  ROW(maximum,       any,       inputs,       maximum_gradient,   "The greater of the two; NaN if either is.")        \
  ROW(minimum,       any,       inputs,       minimum_gradient,   "The lesser of the two; NaN if either is.")         \
  ROW(atan2,         floating,  inputs,       atan2_gradient,     "The angle of the point (x2, x1).")                 \
  ROW(hypot,         floating,  inputs,       hypot_gradient,     "sqrt(x1 ** 2 + x2 ** 2), without overflow.")       \
  ROW(logaddexp,     floating,  inputs,       logaddexp_gradient, "log(exp(x1) + exp(x2)), without overflow.")        \
  ROW(copysign,      floating,  inputs,       copysign_gradient,  "The magnitude of x1 with the sign of x2.")         \
  ROW(equal,         predicate, nothing,      nullptr,            "x1 == x2.")                                        \
  ROW(not_equal,     predicate, nothing,      nullptr,            "x1 != x2.")                                        \
  ROW(less,          predicate, nothing,      nullptr,            "x1 < x2.")                                         \
  ROW(less_equal,    predicate, nothing,      nullptr,            "x1 <= x2.")                                        \
  ROW(greater,       predicate, nothing,      nullptr,            "x1 > x2.")                                         \
  ROW(greater_equal, predicate, nothing,      nullptr,            "x1 >= x2.")                                        \
  ROW(logical_and,   logical,   nothing,      nullptr,            "True where neither is zero.")                      \
  ROW(logical_or,    logical,   nothing,      nullptr,            "True unless both are zero.")                       \
  ROW(logical_xor,   logical,   nothing,      nullptr,            "True where exactly one is zero.")                  \
  ROW(bitwise_and,   bits,      nothing,      nullptr,            "x1 & x2.")                                         \
  ROW(bitwise_or,    bits,      nothing,      nullptr,            "x1 | x2.")                                         \
  ROW(bitwise_xor,   bits,      nothing,      nullptr,            "x1 ^ x2.")                                         \
  ROW(bitwise_left_shift,  integer, nothing,  nullptr,            "x1 << x2; a count out of range gives 0.")          \
  ROW(bitwise_right_shift, integer, nothing,  nullptr,            "x1 >> x2; signed integers keep their sign.")
// clang-format on
