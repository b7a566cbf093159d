#pragma once

// One row for each elementwise op of one tensor and no attributes: its name, its Typing, what its gradient keeps, its
// gradient in unary.cpp, and its Python docstring.

// clang-format off
#define TENSLET_UNARY_OPS(ROW)                                                                                         \
  ROW(abs,            magnitude,      inputs,  abs_gradient,        "The magnitude.")                                  \
  ROW(negative,       numeric,        nothing, negative_gradient,   "-x.")                                             \
  ROW(sign,           numeric,        inputs,  sign_gradient,       "x / abs(x), and 0 for 0.")                        \
  ROW(square,         numeric,        inputs,  square_gradient,     "x * x.")                                          \
  ROW(floor,          real,           nothing, zero_gradient,       "Rounds down.")                                    \
  ROW(ceil,           real,           nothing, zero_gradient,       "Rounds up.")                                      \
  ROW(trunc,          real,           nothing, zero_gradient,       "Rounds toward zero.")                             \
  ROW(round,          any,            nothing, zero_gradient,       "Rounds to the nearest integer, ties to even.")    \
  ROW(relu,           real_numeric,   outputs, relu_gradient,       "maximum(x, 0).")                                  \
  ROW(bitwise_invert, bits,           nothing, nullptr,             "Inverts an integer's bits, or negates a bool.")   \
  ROW(sqrt,           floating,       outputs, sqrt_gradient,       "The square root.")                                \
  ROW(rsqrt,          floating,       outputs, rsqrt_gradient,      "1 / sqrt(x).")                                    \
  ROW(reciprocal,     floating,       outputs, reciprocal_gradient, "1 / x.")                                          \
  ROW(exp,            floating,       outputs, exp_gradient,        "e ** x.")                                         \
  ROW(exp2,           floating,       outputs, exp2_gradient,       "2 ** x.")                                         \
  ROW(expm1,          floating,       inputs,  expm1_gradient,      "exp(x) - 1, accurate near 0.")                    \
  ROW(log,            floating,       inputs,  log_gradient,        "The natural logarithm.")                          \
  ROW(log2,           floating,       inputs,  log2_gradient,       "The logarithm to base 2.")                        \
  ROW(log10,          floating,       inputs,  log10_gradient,      "The logarithm to base 10.")                       \
  ROW(log1p,          floating,       inputs,  log1p_gradient,      "log(1 + x), accurate near 0.")                    \
  ROW(sin,            floating,       inputs,  sin_gradient,        "The sine.")                                       \
  ROW(cos,            floating,       inputs,  cos_gradient,        "The cosine.")                                     \
  ROW(tan,            floating,       outputs, tan_gradient,        "The tangent.")                                    \
  ROW(asin,           floating,       inputs,  asin_gradient,       "The inverse sine.")                               \
  ROW(acos,           floating,       inputs,  acos_gradient,       "The inverse cosine.")                             \
  ROW(atan,           floating,       inputs,  atan_gradient,       "The inverse tangent.")                            \
  ROW(sinh,           floating,       inputs,  sinh_gradient,       "The hyperbolic sine.")                            \
  ROW(cosh,           floating,       inputs,  cosh_gradient,       "The hyperbolic cosine.")                          \
  ROW(tanh,           floating,       outputs, tanh_gradient,       "The hyperbolic tangent.")                         \
  ROW(asinh,          floating,       inputs,  asinh_gradient,      "The inverse hyperbolic sine.")                    \
  ROW(acosh,          floating,       inputs,  acosh_gradient,      "The inverse hyperbolic cosine.")                  \
  ROW(atanh,          floating,       inputs,  atanh_gradient,      "The inverse hyperbolic tangent.")                 \
  ROW(erf,            real_floating,  inputs,  erf_gradient,        "The error function.")                             \
  ROW(erfc,           real_floating,  inputs,  erfc_gradient,       "1 - erf(x), accurate for large x.")               \
  ROW(sigmoid,        real_floating,  outputs, sigmoid_gradient,    "1 / (1 + exp(-x)).")                              \
  ROW(silu,           real_floating,  inputs,  silu_gradient,       "x * sigmoid(x).")                                 \
  ROW(softplus,       real_floating,  inputs,  softplus_gradient,   "log(1 + exp(x)), without overflow.")              \
  ROW(logical_not,    logical,        nothing, nullptr,             "True where x is zero.")                           \
  ROW(isnan,          predicate,      nothing, nullptr,             "True where x is NaN.")                            \
  ROW(isinf,          predicate,      nothing, nullptr,             "True where x is infinite.")                       \
  ROW(isfinite,       predicate,      nothing, nullptr,             "True where x is neither infinite nor NaN.")       \
  ROW(signbit,        real_predicate, nothing, nullptr,             "True where the sign bit is set, as in -0.0.")
// clang-format on
