#pragma once

// One row for each elementwise op of one tensor and no attributes. A row makes the OpDef, the C++ function, the Python
// function and method, their entry in the reference, and the op's export. Its columns:
//
//   name      Of all of those, and of the CPU's functor.
//   section   Of docs/reference.md.
//   doc       The Python docstring.
//   typing    The dtypes that it takes and gives: a Typing of elementwise.h.
//   keep      What the tape saves for the gradient: a Keep of op.h.
//   gradient  An expression in the upstream gradient g(), the input x() and the output y(), as UnaryBackward in
//             unary.cpp gives them; Tensor() for zero, or nullptr if the op has no floating result.
//   export    The ONNX operator, or AS(a formula in x that uses other ops). If it is left out, the op is
//             translated by hand in onnx/export/ops/elementwise.cpp, or else refused.

// clang-format off
#define TENSLET_UNARY_OPS(ROW)                                                                                         \
  ROW(abs, arithmetic, "The magnitude.",                                                                               \
      magnitude, inputs, g() * sign(plain_x()), "Abs")                                                                 \
  ROW(negative, arithmetic, "-x.",                                                                                     \
      numeric, nothing, -g(), "Neg")                                                                                   \
  ROW(sign, arithmetic, "x / abs(x), and 0 for 0.",                                                                    \
      numeric, inputs, sign_gradient(*this), "Sign")                                                                   \
  ROW(square, arithmetic, "x * x.",                                                                                    \
      numeric, inputs, g() * x() * 2, AS(x * x))                                                                       \
  ROW(floor, arithmetic, "Rounds down.",                                                                               \
      real, nothing, Tensor())                                                                                         \
  ROW(ceil, arithmetic, "Rounds up.",                                                                                  \
      real, nothing, Tensor())                                                                                         \
  ROW(trunc, arithmetic, "Rounds toward zero.",                                                                        \
      real, nothing, Tensor())                                                                                         \
  ROW(round, arithmetic, "Rounds to the nearest integer, ties to even.",                                               \
      any, nothing, Tensor())                                                                                          \
  ROW(relu, activation, "maximum(x, 0).",                                                                              \
      real_numeric, outputs, relu_gradient(*this))                                                                     \
  ROW(bitwise_invert, logic, "Inverts an integer's bits, or negates a bool.",                                          \
      bits, nothing, nullptr)                                                                                          \
  ROW(sqrt, arithmetic, "The square root.",                                                                            \
      floating, outputs, g() / (2 * y()), "Sqrt")                                                                      \
  ROW(rsqrt, arithmetic, "1 / sqrt(x).",                                                                               \
      floating, outputs, g() * y() * square(y()) * -0.5, AS(reciprocal(sqrt(x))))                                      \
  ROW(reciprocal, arithmetic, "1 / x.",                                                                                \
      floating, outputs, -square(y()) * g(), "Reciprocal")                                                             \
  ROW(exp, exponential, "e ** x.",                                                                                     \
      floating, outputs, g() * y(), "Exp")                                                                             \
  ROW(exp2, exponential, "2 ** x.",                                                                                    \
      floating, outputs, g() * y() * ln2, AS(pow(2, x)))                                                               \
  ROW(expm1, exponential, "exp(x) - 1, accurate near 0.",                                                              \
      floating, inputs, g() * exp(x()))                                                                                \
  ROW(log, exponential, "The natural logarithm.",                                                                      \
      floating, inputs, g() / x(), "Log")                                                                              \
  ROW(log2, exponential, "The logarithm to base 2.",                                                                   \
      floating, inputs, g() / (x() * ln2), AS(log(x) / ln2))                                                           \
  ROW(log10, exponential, "The logarithm to base 10.",                                                                 \
      floating, inputs, g() / (x() * ln10), AS(log(x) / ln10))                                                         \
  ROW(log1p, exponential, "log(1 + x), accurate near 0.",                                                              \
      floating, inputs, g() / (x() + 1))                                                                               \
  ROW(sin, exponential, "The sine.",                                                                                   \
      floating, inputs, g() * cos(x()), "Sin")                                                                         \
  ROW(cos, exponential, "The cosine.",                                                                                 \
      floating, inputs, g() * -sin(x()), "Cos")                                                                        \
  ROW(tan, exponential, "The tangent.",                                                                                \
      floating, outputs, g() * (1 + square(y())), "Tan")                                                               \
  ROW(asin, exponential, "The inverse sine.",                                                                          \
      floating, inputs, asin_gradient(*this), "Asin")                                                                  \
  ROW(acos, exponential, "The inverse cosine.",                                                                        \
      floating, inputs, acos_gradient(*this), "Acos")                                                                  \
  ROW(atan, exponential, "The inverse tangent.",                                                                       \
      floating, inputs, g() / (1 + square(x())), "Atan")                                                               \
  ROW(sinh, exponential, "The hyperbolic sine.",                                                                       \
      floating, inputs, g() * cosh(x()), "Sinh")                                                                       \
  ROW(cosh, exponential, "The hyperbolic cosine.",                                                                     \
      floating, inputs, g() * sinh(x()), "Cosh")                                                                       \
  ROW(tanh, exponential, "The hyperbolic tangent.",                                                                    \
      floating, outputs, tanh_gradient(*this), "Tanh")                                                                 \
  ROW(asinh, exponential, "The inverse hyperbolic sine.",                                                              \
      floating, inputs, asinh_gradient(*this), "Asinh")                                                                \
  ROW(acosh, exponential, "The inverse hyperbolic cosine.",                                                            \
      floating, inputs, acosh_gradient(*this), "Acosh")                                                                \
  ROW(atanh, exponential, "The inverse hyperbolic tangent.",                                                           \
      floating, inputs, g() / one_minus_square(x()), "Atanh")                                                          \
  ROW(erf, exponential, "The error function.",                                                                         \
      real_floating, inputs, erf_gradient(*this), "Erf")                                                               \
  ROW(erfc, exponential, "1 - erf(x), accurate for large x.",                                                          \
      real_floating, inputs, erfc_gradient(*this), AS(1 - erf(x)))                                                     \
  ROW(sigmoid, activation, "1 / (1 + exp(-x)).",                                                                       \
      real_floating, outputs, sigmoid_gradient(*this), "Sigmoid")                                                      \
  ROW(silu, activation, "x * sigmoid(x).",                                                                             \
      real_floating, inputs, silu_gradient(*this), AS(x * sigmoid(x)))                                                 \
  ROW(softplus, activation, "log(1 + exp(x)), without overflow.",                                                      \
      real_floating, inputs, g() * sigmoid(x()), "Softplus")                                                           \
  ROW(logical_not, logic, "True where x is zero.",                                                                     \
      logical, nothing, nullptr)                                                                                       \
  ROW(isnan, comparison, "True where x is NaN.",                                                                       \
      predicate, nothing, nullptr)                                                                                     \
  ROW(isinf, comparison, "True where x is infinite.",                                                                  \
      predicate, nothing, nullptr)                                                                                     \
  ROW(isfinite, comparison, "True where x is neither infinite nor NaN.",                                               \
      predicate, nothing, nullptr)                                                                                     \
  ROW(signbit, comparison, "True where the sign bit is set, as in -0.0.",                                              \
      real_predicate, nothing, nullptr)
// clang-format on
