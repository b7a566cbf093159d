#pragma once

// One row for each elementwise op of one tensor and no attributes. A row makes the OpDef, the C++ function, the Python
// function and method, their entry in the reference, and the op's export. Its columns:
//
//   name      Of all of those, and of the CPU's functor.
//   section   Of docs/reference.md.
//   doc       The Python docstring.
//   typing    The dtypes that it takes and gives: a Typing of elementwise.h.
//   keep      What the tape saves for the gradient: a Keep of op.h.
//   gpu       Its value for a real x of type T, in the kernel language; backends/gpu/kernels/scalar.cl has the helpers.
//   gradient  An expression in the upstream gradient g(), the input x() and the output y(), as UnaryBackward in
//             unary.cpp gives them; Tensor() for zero, or nullptr if the op has no floating result.
//   export    The ONNX operator, or AS(a formula in x that uses other ops). If it is left out, the op is
//             translated by hand in onnx/export/ops/elementwise.cpp, or else refused.

// clang-format off
#define TENSLET_UNARY_OPS(ROW)                                                                                         \
  ROW(abs, arithmetic, "The magnitude.",                                                                               \
      magnitude, inputs, "F(abs)(x)", g() * sign(plain_x()), "Abs")                                                    \
  ROW(negative, arithmetic, "-x.",                                                                                     \
      numeric, nothing, "-(W)x", -g(), "Neg")                                                                          \
  ROW(sign, arithmetic, "x / abs(x), and 0 for 0.",                                                                    \
      numeric, inputs, "x > 0 ? 1 : x < 0 ? (T)-1 : x + 0", sign_gradient(*this), "Sign")                              \
  ROW(square, arithmetic, "x * x.",                                                                                    \
      numeric, inputs, "(W)x * (W)x", g() * x() * 2, AS(x * x))                                                        \
  ROW(floor, arithmetic, "Rounds down.",                                                                               \
      real, nothing, "WHOLE(floor, x)", Tensor())                                                                      \
  ROW(ceil, arithmetic, "Rounds up.",                                                                                  \
      real, nothing, "WHOLE(ceil, x)", Tensor())                                                                       \
  ROW(trunc, arithmetic, "Rounds toward zero.",                                                                        \
      real, nothing, "WHOLE(trunc, x)", Tensor())                                                                      \
  ROW(round, arithmetic, "Rounds to the nearest integer, ties to even.",                                               \
      any, nothing, "WHOLE(rint, x)", Tensor())                                                                        \
  ROW(relu, activation, "maximum(x, 0).",                                                                              \
      real_numeric, outputs, "x <= 0 ? 0 : x", relu_gradient(*this))                                                   \
  ROW(bitwise_invert, logic, "Inverts an integer's bits, or negates a bool.",                                          \
      bits, nothing, "T_IS_BOOL ? !x : ~x", nullptr)                                                                   \
  ROW(sqrt, arithmetic, "The square root.",                                                                            \
      floating, outputs, "sqrt(x)", g() / (2 * y()), "Sqrt")                                                           \
  ROW(rsqrt, arithmetic, "1 / sqrt(x).",                                                                               \
      floating, outputs, "1 / sqrt(x)", g() * y() * square(y()) * -0.5, AS(reciprocal(sqrt(x))))                       \
  ROW(reciprocal, arithmetic, "1 / x.",                                                                                \
      floating, outputs, "1 / x", -square(y()) * g(), "Reciprocal")                                                    \
  ROW(exp, exponential, "e ** x.",                                                                                     \
      floating, outputs, "exp(x)", g() * y(), "Exp")                                                                   \
  ROW(exp2, exponential, "2 ** x.",                                                                                    \
      floating, outputs, "exp2(x)", g() * y() * ln2, AS(pow(2, x)))                                                    \
  ROW(expm1, exponential, "exp(x) - 1, accurate near 0.",                                                              \
      floating, inputs, "expm1(x)", g() * exp(x()))                                                                    \
  ROW(log, exponential, "The natural logarithm.",                                                                      \
      floating, inputs, "log(x)", g() / x(), "Log")                                                                    \
  ROW(log2, exponential, "The logarithm to base 2.",                                                                   \
      floating, inputs, "log2(x)", g() / (x() * ln2), AS(log(x) / ln2))                                                \
  ROW(log10, exponential, "The logarithm to base 10.",                                                                 \
      floating, inputs, "log10(x)", g() / (x() * ln10), AS(log(x) / ln10))                                             \
  ROW(log1p, exponential, "log(1 + x), accurate near 0.",                                                              \
      floating, inputs, "log1p(x)", g() / (x() + 1))                                                                   \
  ROW(sin, exponential, "The sine.",                                                                                   \
      floating, inputs, "sin(x)", g() * cos(x()), "Sin")                                                               \
  ROW(cos, exponential, "The cosine.",                                                                                 \
      floating, inputs, "cos(x)", g() * -sin(x()), "Cos")                                                              \
  ROW(tan, exponential, "The tangent.",                                                                                \
      floating, outputs, "tan(x)", g() * (1 + square(y())), "Tan")                                                     \
  ROW(asin, exponential, "The inverse sine.",                                                                          \
      floating, inputs, "asin(x)", asin_gradient(*this), "Asin")                                                       \
  ROW(acos, exponential, "The inverse cosine.",                                                                        \
      floating, inputs, "acos(x)", acos_gradient(*this), "Acos")                                                       \
  ROW(atan, exponential, "The inverse tangent.",                                                                       \
      floating, inputs, "atan(x)", g() / (1 + square(x())), "Atan")                                                    \
  ROW(sinh, exponential, "The hyperbolic sine.",                                                                       \
      floating, inputs, "sinh(x)", g() * cosh(x()), "Sinh")                                                            \
  ROW(cosh, exponential, "The hyperbolic cosine.",                                                                     \
      floating, inputs, "cosh(x)", g() * sinh(x()), "Cosh")                                                            \
  ROW(tanh, exponential, "The hyperbolic tangent.",                                                                    \
      floating, outputs, "tanh(x)", tanh_gradient(*this), "Tanh")                                                      \
  ROW(asinh, exponential, "The inverse hyperbolic sine.",                                                              \
      floating, inputs, "asinh(x)", asinh_gradient(*this), "Asinh")                                                    \
  ROW(acosh, exponential, "The inverse hyperbolic cosine.",                                                            \
      floating, inputs, "acosh(x)", acosh_gradient(*this), "Acosh")                                                    \
  ROW(atanh, exponential, "The inverse hyperbolic tangent.",                                                           \
      floating, inputs, "atanh(x)", g() / one_minus_square(x()), "Atanh")                                              \
  ROW(erf, exponential, "The error function.",                                                                         \
      real_floating, inputs, "erf(x)", erf_gradient(*this), "Erf")                                                     \
  ROW(erfc, exponential, "1 - erf(x), accurate for large x.",                                                          \
      real_floating, inputs, "erfc(x)", erfc_gradient(*this), AS(1 - erf(x)))                                          \
  ROW(sigmoid, activation, "1 / (1 + exp(-x)).",                                                                       \
      real_floating, outputs, "F(sigmoid)(x)", sigmoid_gradient(*this), "Sigmoid")                                     \
  ROW(silu, activation, "x * sigmoid(x).",                                                                             \
      real_floating, inputs, "F(gated)(x, F(sigmoid)(x))", silu_gradient(*this), AS(x * sigmoid(x)))                   \
  ROW(softplus, activation, "log(1 + exp(x)), without overflow.",                                                      \
      real_floating, inputs, "F(log_add_exp)(x, 0)", g() * sigmoid(x()), "Softplus")                                   \
  ROW(logical_not, logic, "True where x is zero.",                                                                     \
      logical, nothing, "!x", nullptr)                                                                                 \
  ROW(isnan, comparison, "True where x is NaN.",                                                                       \
      predicate, nothing, "x != x", nullptr)                                                                           \
  ROW(isinf, comparison, "True where x is infinite.",                                                                  \
      predicate, nothing, "T_IS_FLOAT && F(abs)(x) == T_HIGHEST", nullptr)                                             \
  ROW(isfinite, comparison, "True where x is neither infinite nor NaN.",                                               \
      predicate, nothing, "!T_IS_FLOAT || F(abs)(x) < T_HIGHEST", nullptr)                                             \
  ROW(signbit, comparison, "True where the sign bit is set, as in -0.0.",                                              \
      real_predicate, nothing, "F(sign_bit)(x)", nullptr)
// clang-format on
