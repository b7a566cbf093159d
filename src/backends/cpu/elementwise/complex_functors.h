#pragma once

#include <cmath>
#include <complex>
#include <numbers>

#include "backends/cpu/elementwise/functor.h"
#include "base/complex_math.h"

// The elementwise ops on complex numbers.

namespace tenslet::detail::functors {

#define TENSLET_COMPLEX_FUNCTOR(Name, op, operands, Result, parameters, ...) \
  struct Name : Functor<operands, complexes> {                               \
    static constexpr std::string_view name = op;                             \
    template <class Z, class T = typename Z::value_type>                     \
    static Result scalar parameters {                                        \
      return __VA_ARGS__;                                                    \
    }                                                                        \
  }

/// `x / abs(x)`, and 0 for 0. An infinite part beside a finite one gives the direction of its axis.
template <class T>
inline std::complex<T> complex_sign(std::complex<T> z) {
  // Halving keeps the magnitude of the largest numbers finite, and the smallest are scaled into the normal range.
  const T scale = std::abs(z.real()) + std::abs(z.imag()) > 1 ? T{0.5} : T{0x1p60};
  const T magnitude = complex_magnitude(z * scale);
  const auto part = [&](T x) {
    // The array API gives any zero the sign +0 + 0j.
    const T share = (magnitude == 0 ? T{0} : x * scale) / (magnitude == 0 ? 1 : magnitude);
    return std::abs(x) == T{INFINITY} ? std::copysign(T{1}, x) : share;
  };
  return {part(z.real()), part(z.imag())};
}

TENSLET_COMPLEX_FUNCTOR(ComplexAdd, "add", 2, Z, (Z a, Z b), {a.real() + b.real(), a.imag() + b.imag()});
TENSLET_COMPLEX_FUNCTOR(ComplexSubtract, "subtract", 2, Z, (Z a, Z b), {a.real() - b.real(), a.imag() - b.imag()});
TENSLET_COMPLEX_FUNCTOR(ComplexMultiply, "multiply", 2, Z, (Z a, Z b), complex_product(a, b));
TENSLET_COMPLEX_FUNCTOR(ComplexDivide, "divide", 2, Z, (Z a, Z b), complex_quotient(a, b));
TENSLET_COMPLEX_FUNCTOR(ComplexEqual, "equal", 2, bool, (Z a, Z b), (a.real() == b.real()) & (a.imag() == b.imag()));
TENSLET_COMPLEX_FUNCTOR(ComplexNotEqual, "not_equal", 2, bool, (Z a, Z b), !ComplexEqual::scalar(a, b));
TENSLET_COMPLEX_FUNCTOR(ComplexNegative, "negative", 1, Z, (Z z), {-z.real(), -z.imag()});
TENSLET_COMPLEX_FUNCTOR(Conjugate, "conj", 1, Z, (Z z), {z.real(), -z.imag()});
TENSLET_COMPLEX_FUNCTOR(ComplexSquare, "square", 1, Z, (Z z), complex_product(z, z));
TENSLET_COMPLEX_FUNCTOR(ComplexReciprocal, "reciprocal", 1, Z, (Z z), complex_quotient(Z(1), z));
TENSLET_COMPLEX_FUNCTOR(ComplexAbs, "abs", 1, T, (Z z), complex_magnitude(z));
TENSLET_COMPLEX_FUNCTOR(ComplexSign, "sign", 1, Z, (Z z), complex_sign(z));
TENSLET_COMPLEX_FUNCTOR(ComplexRound, "round", 1, Z, (Z z), {std::nearbyint(z.real()), std::nearbyint(z.imag())});
TENSLET_COMPLEX_FUNCTOR(ComplexIsNan, "isnan", 1, bool, (Z z), std::isunordered(z.real(), z.imag()));
TENSLET_COMPLEX_FUNCTOR(ComplexIsInf, "isinf", 1, bool, (Z z),
                        (std::abs(z.real()) == T{INFINITY}) | (std::abs(z.imag()) == T{INFINITY}));
TENSLET_COMPLEX_FUNCTOR(ComplexIsFinite, "isfinite", 1, bool, (Z z),
                        (std::abs(z.real()) < T{INFINITY}) & (std::abs(z.imag()) < T{INFINITY}));
TENSLET_COMPLEX_FUNCTOR(ComplexChoice, "where", 3, Z, (bool condition, Z a, Z b),
                        {condition ? a.real() : b.real(), condition ? a.imag() : b.imag()});

struct ComplexWhere : ComplexChoice {
  static constexpr bool has_condition = true;
};

struct FromParts : Functor<2, floats> {
  static constexpr std::string_view name = "complex";
  template <class T>
  static constexpr bool takes = std::is_floating_point_v<T>;
  template <class T>
  static std::complex<T> scalar(T real, T imag) {
    return {real, imag};
  }
};

/// Those that the compiler can vectorise.
using ComplexFunctors =
    FunctorList<ComplexAdd, ComplexSubtract, ComplexMultiply, ComplexDivide, ComplexEqual, ComplexNotEqual,
                ComplexNegative, Conjugate, ComplexSquare, ComplexReciprocal, ComplexAbs, ComplexSign, ComplexRound,
                ComplexIsNan, ComplexIsInf, ComplexIsFinite, ComplexWhere, FromParts>;

// The rest are computed in double precision, by the C library where it has them.

using Complex = std::complex<double>;

Complex complex_expm1(Complex z);
Complex complex_log1p(Complex z);
Complex complex_tanh(Complex z);
Complex complex_pow(Complex base, Complex exponent);

#define TENSLET_COMPLEX_MATH(Name, op, formula) \
  TENSLET_COMPLEX_FUNCTOR(Name, op, 1, Z, (Z given), Z([](Complex z) { return formula; }(given)))

TENSLET_COMPLEX_MATH(ComplexSqrt, "sqrt", std::sqrt(z));
TENSLET_COMPLEX_MATH(ComplexRsqrt, "rsqrt", complex_quotient(Complex(1), std::sqrt(z)));
TENSLET_COMPLEX_MATH(ComplexExp, "exp", std::exp(z));
TENSLET_COMPLEX_MATH(ComplexExp2, "exp2", std::exp2(z.real()) * std::exp(Complex(0, std::numbers::ln2* z.imag())));
TENSLET_COMPLEX_MATH(ComplexExpm1, "expm1", complex_expm1(z));
TENSLET_COMPLEX_MATH(ComplexLog, "log", std::log(z));
TENSLET_COMPLEX_MATH(ComplexLog2, "log2", std::log(z) / std::numbers::ln2);
TENSLET_COMPLEX_MATH(ComplexLog10, "log10", std::log(z) / std::numbers::ln10);
TENSLET_COMPLEX_MATH(ComplexLog1p, "log1p", complex_log1p(z));
TENSLET_COMPLEX_MATH(ComplexSin, "sin", std::sin(z));
TENSLET_COMPLEX_MATH(ComplexCos, "cos", std::cos(z));
TENSLET_COMPLEX_MATH(ComplexTan, "tan", std::tan(z));
TENSLET_COMPLEX_MATH(ComplexAsin, "asin", std::asin(z));
TENSLET_COMPLEX_MATH(ComplexAcos, "acos", std::acos(z));
TENSLET_COMPLEX_MATH(ComplexAtan, "atan", std::atan(z));
TENSLET_COMPLEX_MATH(ComplexSinh, "sinh", std::sinh(z));
TENSLET_COMPLEX_MATH(ComplexCosh, "cosh", std::cosh(z));
TENSLET_COMPLEX_MATH(ComplexTanh, "tanh", complex_tanh(z));
TENSLET_COMPLEX_MATH(ComplexAsinh, "asinh", std::asinh(z));
TENSLET_COMPLEX_MATH(ComplexAcosh, "acosh", std::acosh(z));
TENSLET_COMPLEX_MATH(ComplexAtanh, "atanh", std::atanh(z));
TENSLET_COMPLEX_FUNCTOR(ComplexPow, "pow", 2, Z, (Z a, Z b), Z(complex_pow(a, b)));

#undef TENSLET_COMPLEX_MATH
#undef TENSLET_COMPLEX_FUNCTOR

using ComplexMathFunctors =
    FunctorList<ComplexSqrt, ComplexRsqrt, ComplexExp, ComplexExp2, ComplexExpm1, ComplexLog, ComplexLog2, ComplexLog10,
                ComplexLog1p, ComplexSin, ComplexCos, ComplexTan, ComplexAsin, ComplexAcos, ComplexAtan, ComplexSinh,
                ComplexCosh, ComplexTanh, ComplexAsinh, ComplexAcosh, ComplexAtanh, ComplexPow>;

}  // namespace tenslet::detail::functors
