#pragma once

#include <bit>
#include <cmath>

#include "backends/cpu/elementwise/functor.h"
#include "backends/cpu/elementwise/integer_arithmetic.h"

// Arithmetic on two operands. The floating forms of pow and the remainders are in math_functors.h.

namespace tenslet::detail::functors {

struct Add : WrappingFunctor<2, bools | integers | floats> {
  static constexpr std::string_view name = "add";
  template <class T>
  static T scalar(T a, T b) {
    return static_cast<T>(a + b);
  }
};

struct Subtract : WrappingFunctor<2, integers | floats> {
  static constexpr std::string_view name = "subtract";
  template <class T>
  static T scalar(T a, T b) {
    return static_cast<T>(a - b);
  }
};

struct Multiply : WrappingFunctor<2, bools | integers | floats> {
  static constexpr std::string_view name = "multiply";
  template <class T>
  static T scalar(T a, T b) {
    if constexpr (std::is_same_v<T, bool>)
      return a && b;
    else
      return static_cast<T>(Wrapping<T>{a} * Wrapping<T>{b});
  }
};

struct Divide : Functor<2, floats> {
  static constexpr std::string_view name = "divide";
  template <class T>
  static T scalar(T a, T b) {
    return a / b;
  }
};

/// The floor of the exact quotient, which may lie just below the integer that `a / b` rounds to. An infinity on either
/// side gives `floor(a / b)`, as the array API says.
inline double floored_quotient(double a, double b) {
  const double quotient = a / b;
  const double floor = std::floor(quotient);
  const bool overshot = floor == quotient && std::fma(-floor, std::abs(b), b < 0 ? -a : a) < 0;
  return overshot ? floor - 1 : floor;
}

/// A double has the bits to tell a quotient of floats from the integers beside it.
inline float floored_quotient(float a, float b) { return static_cast<float>(std::floor(double{a} / double{b})); }

struct FloorDivide : Functor<2, integers | floats> {
  static constexpr std::string_view name = "floor_divide";
  template <class T>
  static T scalar(T a, T b) {
    if constexpr (std::is_floating_point_v<T>)
      return floored_quotient(a, b);
    else
      return static_cast<T>(truncated_quotient(a, b) - static_cast<T>(is_past_floor(truncated_remainder(a, b), b)));
  }
};

struct TruncDivide : Functor<2, integers | floats> {
  static constexpr std::string_view name = "trunc_divide";
  template <class T>
  static T scalar(T a, T b) {
    if constexpr (std::is_floating_point_v<T>)
      return std::trunc(a / b);
    else
      return truncated_quotient(a, b);
  }
};

struct IntegerRemainder : Functor<2, integers> {
  static constexpr std::string_view name = "remainder";
  template <class T>
  static T scalar(T a, T b) {
    const T remainder = truncated_remainder(a, b);
    return static_cast<T>(remainder + (is_past_floor(remainder, b) ? b : T{0}));
  }
};

struct IntegerFmod : Functor<2, integers> {
  static constexpr std::string_view name = "fmod";
  template <class T>
  static T scalar(T a, T b) {
    return truncated_remainder(a, b);
  }
};

struct IntegerPow : Functor<2, integers> {
  static constexpr std::string_view name = "pow";
  template <class T>
  static T scalar(T base, T exponent) {
    using Bits = Wrapping<std::make_unsigned_t<T>>;
    if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
    Bits result = 1;
    auto factor = static_cast<Bits>(static_cast<std::make_unsigned_t<T>>(base));
    for (Bits bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits >>= 1U, factor *= factor) {
      if ((bits & 1U) != 0) result *= factor;
    }
    return static_cast<T>(result);
  }
};

struct CopySign : Functor<2, floats> {
  static constexpr std::string_view name = "copysign";
  template <class T>
  static T scalar(T a, T b) {
    return std::copysign(a, b);
  }
};

/// Floats of one sign are in the order of their bits, so the neighbour is one more or one less.
struct NextAfter : Functor<2, floats> {
  static constexpr std::string_view name = "nextafter";
  static constexpr bool widens = false;
  template <class T>
  static T scalar(T from, T toward) {
    using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                    std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
    constexpr auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(T) - 1));
    const Computed<T> a = from;
    const Computed<T> b = toward;
    const auto bits = std::bit_cast<Bits>(from);
    const auto target = std::bit_cast<Bits>(toward);
    const auto neighbour = static_cast<Bits>(a == 0               ? (target & sign) | 1U
                                             : (a < b) == (a > 0) ? bits + 1U
                                                                  : bits - 1U);
    const Bits unmoved = std::isnan(a) ? bits : target;
    return std::bit_cast<T>(a < b || a > b ? neighbour : unmoved);
  }
};

struct BitwiseAnd : WrappingFunctor<2, bools | integers> {
  static constexpr std::string_view name = "bitwise_and";
  template <class T>
  static T scalar(T a, T b) {
    return static_cast<T>(a & b);
  }
};

struct BitwiseOr : WrappingFunctor<2, bools | integers> {
  static constexpr std::string_view name = "bitwise_or";
  template <class T>
  static T scalar(T a, T b) {
    return static_cast<T>(a | b);
  }
};

struct BitwiseXor : WrappingFunctor<2, bools | integers> {
  static constexpr std::string_view name = "bitwise_xor";
  template <class T>
  static T scalar(T a, T b) {
    return static_cast<T>(a ^ b);
  }
};

struct LeftShift : WrappingFunctor<2, integers> {
  static constexpr std::string_view name = "bitwise_left_shift";
  template <class T>
  static T scalar(T a, T b) {
    constexpr T width = 8 * sizeof(T);
    const auto shifted = static_cast<T>(Wrapping<T>{a} << (b % width));
    return b < width ? shifted : T{0};
  }
};

struct RightShift : Functor<2, integers> {
  static constexpr std::string_view name = "bitwise_right_shift";
  template <class T>
  static T scalar(T a, T b) {
    constexpr T width = 8 * sizeof(T);
    const bool in_range = !is_negative(b) && b < width;
    const auto shifted = static_cast<T>(a >> (in_range ? b : width - 1));
    return in_range || std::is_signed_v<T> ? shifted : T{0};
  }
};

using ArithmeticFunctors =
    FunctorList<Add, Subtract, Multiply, Divide, CopySign, BitwiseAnd, BitwiseOr, BitwiseXor, LeftShift, RightShift>;
using DivisionFunctors = FunctorList<NextAfter, FloorDivide, TruncDivide, IntegerRemainder, IntegerFmod, IntegerPow>;

}  // namespace tenslet::detail::functors
