#pragma once

#include <cmath>
#include <numbers>

#include "backends/cpu/elementwise/functor.h"
#include "backends/cpu/elementwise/integer_arithmetic.h"

// Floating functions that have a hand-written vector form, in math_rows.cpp. Here each is defined by the C library, in
// double precision.

namespace tenslet::detail::functors {

/// How far a vector form can be trusted.
enum class Coverage : std::uint8_t {
  /// It is right for every input.
  full,
  /// It gives NaN for the inputs that it does not cover, and those lanes are recomputed by `scalar`.
  partial,
  /// The same, but it needs more precision than its operands have: floats are widened for it, and doubles do without.
  widened,
};

inline double sigmoid(double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); }

/// `x * gate`, which tends to -0 as `x` goes to -infinity.
inline double gated(double x, double gate) { return gate == 0 ? -0.0 : x * gate; }

/// The argument of the sigmoid in the tanh form of GELU is `x * (gelu_linear + gelu_cubic * x * x)`.
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

/// The normal density at 0.
inline constexpr double density_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

inline double gelu_slope(double x) {
  return std::erfc(-x / std::numbers::sqrt2) / 2 + gated(x, density_peak * std::exp(-x * x / 2));
}

inline double python_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  return is_past_floor(remainder, b) ? remainder + b : std::copysign(remainder, b);
}

inline double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;
  return (a > b ? a : b) + std::log1p(std::exp(-std::abs(a - b)));
}

#define TENSLET_MATH_FUNCTOR(Name, op, operands, trust, parameters, formula) \
  struct Name : Functor<operands, floats> {                                  \
    static constexpr std::string_view name = op;                             \
    static constexpr Coverage coverage = Coverage::trust;                    \
    static double precise parameters { return formula; }                     \
    template <class T, class... Rest>                                        \
    static T scalar(T first, Rest... rest) {                                 \
      return static_cast<T>(precise(first, rest...));                        \
    }                                                                        \
  }

TENSLET_MATH_FUNCTOR(Exp, "exp", 1, full, (double x), std::exp(x));
TENSLET_MATH_FUNCTOR(Exp2, "exp2", 1, full, (double x), std::exp2(x));
TENSLET_MATH_FUNCTOR(Expm1, "expm1", 1, full, (double x), std::expm1(x));
TENSLET_MATH_FUNCTOR(Log, "log", 1, full, (double x), std::log(x));
TENSLET_MATH_FUNCTOR(Log2, "log2", 1, partial, (double x), std::log2(x));
TENSLET_MATH_FUNCTOR(Log10, "log10", 1, partial, (double x), std::log10(x));
TENSLET_MATH_FUNCTOR(Log1p, "log1p", 1, partial, (double x), std::log1p(x));
TENSLET_MATH_FUNCTOR(Sin, "sin", 1, partial, (double x), std::sin(x));
TENSLET_MATH_FUNCTOR(Cos, "cos", 1, partial, (double x), std::cos(x));
TENSLET_MATH_FUNCTOR(Tan, "tan", 1, partial, (double x), std::tan(x));
TENSLET_MATH_FUNCTOR(Asin, "asin", 1, partial, (double x), std::asin(x));
TENSLET_MATH_FUNCTOR(Acos, "acos", 1, partial, (double x), std::acos(x));
TENSLET_MATH_FUNCTOR(Atan, "atan", 1, partial, (double x), std::atan(x));
TENSLET_MATH_FUNCTOR(Sinh, "sinh", 1, partial, (double x), std::sinh(x));
TENSLET_MATH_FUNCTOR(Cosh, "cosh", 1, partial, (double x), std::cosh(x));
TENSLET_MATH_FUNCTOR(Tanh, "tanh", 1, full, (double x), std::tanh(x));
TENSLET_MATH_FUNCTOR(Asinh, "asinh", 1, partial, (double x), std::asinh(x));
TENSLET_MATH_FUNCTOR(Acosh, "acosh", 1, partial, (double x), std::acosh(x));
TENSLET_MATH_FUNCTOR(Atanh, "atanh", 1, partial, (double x), std::atanh(x));
TENSLET_MATH_FUNCTOR(Erf, "erf", 1, full, (double x), std::erf(x));
TENSLET_MATH_FUNCTOR(Erfc, "erfc", 1, full, (double x), std::erfc(x));
TENSLET_MATH_FUNCTOR(Sigmoid, "sigmoid", 1, full, (double x), sigmoid(x));
TENSLET_MATH_FUNCTOR(Silu, "silu", 1, full, (double x), gated(x, sigmoid(x)));
TENSLET_MATH_FUNCTOR(Softplus, "softplus", 1, partial, (double x), log_add_exp(x, 0));
TENSLET_MATH_FUNCTOR(Gelu, "gelu", 1, full, (double x), gated(x, std::erfc(-x / std::numbers::sqrt2) / 2));
TENSLET_MATH_FUNCTOR(GeluTanh, "gelu_tanh", 1, full, (double x),
                     gated(x, sigmoid((gelu_linear + gelu_cubic * x * x) * x)));
TENSLET_MATH_FUNCTOR(GeluBackward, "gelu_backward", 2, full, (double gradient, double x), gelu_slope(x) * gradient);
TENSLET_MATH_FUNCTOR(LogSoftmaxBackward, "log_softmax_backward", 2, full, (double total, double y),
                     total == 0 ? 0 : total * std::exp(y));
TENSLET_MATH_FUNCTOR(EluFormula, "elu", 1, full, (double x, double alpha), x > 0 ? x : alpha * std::expm1(x));
TENSLET_MATH_FUNCTOR(Pow, "pow", 2, widened, (double a, double b), std::pow(a, b));
TENSLET_MATH_FUNCTOR(Fmod, "fmod", 2, widened, (double a, double b), std::fmod(a, b));
TENSLET_MATH_FUNCTOR(Remainder, "remainder", 2, widened, (double a, double b), python_remainder(a, b));
TENSLET_MATH_FUNCTOR(Hypot, "hypot", 2, partial, (double a, double b), std::hypot(a, b));
TENSLET_MATH_FUNCTOR(Atan2, "atan2", 2, partial, (double a, double b), std::atan2(a, b));
TENSLET_MATH_FUNCTOR(LogAddExp, "logaddexp", 2, partial, (double a, double b), log_add_exp(a, b));

#undef TENSLET_MATH_FUNCTOR

struct Elu : EluFormula {
  static constexpr bool has_parameter = true;
};

using MathFunctors = FunctorList<Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh,
                                 Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Sigmoid, Silu, Softplus, Gelu, GeluTanh,
                                 GeluBackward, LogSoftmaxBackward, Elu, Pow, Fmod, Remainder, Hypot, Atan2, LogAddExp>;

}  // namespace tenslet::detail::functors
