#pragma once

#include <cmath>
#include <limits>

#include "backends/cpu/elementwise/functor.h"
#include "backends/cpu/elementwise/integer_arithmetic.h"

// Functions of one operand that take a few instructions, and the fused gradients of activations.

namespace tenslet::detail::functors {

using UnaryAny = Functor<1, bools | integers | floats>;
using UnaryAnyWrapping = WrappingFunctor<1, bools | integers | floats>;
using UnaryNumeric = Functor<1, integers | floats>;
using UnaryFloating = Functor<1, floats>;

struct Abs : UnaryAny {
  static constexpr std::string_view name = "abs";
  template <class T>
  static T scalar(T x) {
    if constexpr (std::is_floating_point_v<T>)
      return std::abs(x);
    else if constexpr (std::is_signed_v<T>)
      return x < 0 ? wrapping_negate(x) : x;
    else
      return x;
  }
};

struct Negative : WrappingFunctor<1, integers | floats> {
  static constexpr std::string_view name = "negative";
  template <class T>
  static T scalar(T x) {
    return static_cast<T>(-Wrapping<T>{x});
  }
};

struct Sign : UnaryNumeric {
  static constexpr std::string_view name = "sign";
  template <class T>
  static T scalar(T x) {
    const T rest = is_negative(x) ? static_cast<T>(-1) : static_cast<T>(x + T{0});
    return x > 0 ? T{1} : rest;
  }
};

struct Square : WrappingFunctor<1, integers | floats> {
  static constexpr std::string_view name = "square";
  template <class T>
  static T scalar(T x) {
    return static_cast<T>(Wrapping<T>{x} * Wrapping<T>{x});
  }
};

struct Floor : UnaryAnyWrapping {
  static constexpr std::string_view name = "floor";
  template <class T>
  static T scalar(T x) {
    if constexpr (std::is_floating_point_v<T>) return std::floor(x);
    return x;
  }
};

struct Ceil : UnaryAnyWrapping {
  static constexpr std::string_view name = "ceil";
  template <class T>
  static T scalar(T x) {
    if constexpr (std::is_floating_point_v<T>) return std::ceil(x);
    return x;
  }
};

struct Trunc : UnaryAnyWrapping {
  static constexpr std::string_view name = "trunc";
  template <class T>
  static T scalar(T x) {
    if constexpr (std::is_floating_point_v<T>) return std::trunc(x);
    return x;
  }
};

struct Round : UnaryAnyWrapping {
  static constexpr std::string_view name = "round";
  template <class T>
  static T scalar(T x) {
    if constexpr (std::is_floating_point_v<T>) return std::nearbyint(x);
    return x;
  }
};

struct Relu : UnaryNumeric {
  static constexpr std::string_view name = "relu";
  template <class T>
  static T scalar(T x) {
    return x <= 0 ? T{0} : x;
  }
};

struct LeakyRelu : UnaryFloating {
  static constexpr std::string_view name = "leaky_relu";
  static constexpr bool has_parameter = true;
  template <class T>
  static T scalar(T x, T slope) {
    return x > 0 ? x : x * slope;
  }
};

struct Invert : WrappingFunctor<1, bools | integers> {
  static constexpr std::string_view name = "bitwise_invert";
  template <class T>
  static T scalar(T x) {
    if constexpr (std::is_same_v<T, bool>)
      return !x;
    else
      return static_cast<T>(~x);
  }
};

struct Sqrt : UnaryFloating {
  static constexpr std::string_view name = "sqrt";
  template <class T>
  static T scalar(T x) {
    return std::sqrt(x);
  }
};

struct Rsqrt : UnaryFloating {
  static constexpr std::string_view name = "rsqrt";
  template <class T>
  static T scalar(T x) {
    return 1 / std::sqrt(x);
  }
};

struct Reciprocal : UnaryFloating {
  static constexpr std::string_view name = "reciprocal";
  template <class T>
  static T scalar(T x) {
    return 1 / x;
  }
};

struct LogicalNot : Functor<1, bools> {
  static constexpr std::string_view name = "logical_not";
  static bool scalar(bool x) { return !x; }
};

struct IsNan : UnaryAnyWrapping {
  static constexpr std::string_view name = "isnan";
  template <class T>
  static bool scalar(T x) {
    return std::isnan(x);
  }
};

struct IsInf : UnaryAnyWrapping {
  static constexpr std::string_view name = "isinf";
  template <class T>
  static bool scalar(T x) {
    return std::is_floating_point_v<T> && Abs::scalar(x) == std::numeric_limits<T>::infinity();
  }
};

struct IsFinite : UnaryAnyWrapping {
  static constexpr std::string_view name = "isfinite";
  template <class T>
  static bool scalar(T x) {
    return Abs::scalar(x) <= std::numeric_limits<T>::max();
  }
};

struct SignBit : UnaryAny {
  static constexpr std::string_view name = "signbit";
  template <class T>
  static bool scalar(T x) {
    if constexpr (std::is_floating_point_v<T>) return std::copysign(T{1}, x) < 0;
    return is_negative(x);
  }
};

struct ReluBackward : Functor<2, floats> {
  static constexpr std::string_view name = "relu_backward";
  template <class T>
  static T scalar(T gradient, T y) {
    return y <= 0 ? T{0} : gradient;
  }
};

struct SigmoidBackward : Functor<2, floats> {
  static constexpr std::string_view name = "sigmoid_backward";
  template <class T>
  static T scalar(T gradient, T y) {
    return gradient * y * (1 - y);
  }
};

struct TanhBackward : Functor<2, floats> {
  static constexpr std::string_view name = "tanh_backward";
  template <class T>
  static T scalar(T gradient, T y) {
    return gradient * (1 - y * y);
  }
};

struct MovingMean : Functor<3, floats> {
  static constexpr std::string_view name = "moving_mean";
  template <class T>
  static T scalar(T running, T mean, T momentum) {
    return running * (1 - momentum) + mean * momentum;
  }
};

struct MovingVariance : Functor<3, floats> {
  static constexpr std::string_view name = "moving_variance";
  static constexpr bool has_parameter = true;
  template <class T>
  static T scalar(T running, T deviation, T momentum, T correction) {
    return running * (1 - momentum) + deviation * (momentum * correction) * deviation;
  }
};

using UnaryFunctors = FunctorList<Abs, Negative, Sign, Square, Floor, Ceil, Trunc, Round, Relu, LeakyRelu, Invert, Sqrt,
                                  Rsqrt, Reciprocal, LogicalNot, IsNan, IsInf, IsFinite, SignBit, ReluBackward,
                                  SigmoidBackward, TanhBackward, MovingMean, MovingVariance>;

}  // namespace tenslet::detail::functors
