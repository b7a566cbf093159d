#pragma once

#include <cmath>

#include "backends/cpu/elementwise/functor.h"

// Comparing operands, and choosing between them.

namespace tenslet::detail::functors {

struct Equal : WrappingFunctor<2, bools | integers | floats> {
  static constexpr std::string_view name = "equal";
  template <class T>
  static bool scalar(T a, T b) {
    return a == b;
  }
};

struct NotEqual : WrappingFunctor<2, bools | integers | floats> {
  static constexpr std::string_view name = "not_equal";
  template <class T>
  static bool scalar(T a, T b) {
    return a != b;
  }
};

struct Less : Functor<2, bools | integers | floats> {
  static constexpr std::string_view name = "less";
  template <class T>
  static bool scalar(T a, T b) {
    return a < b;
  }
};

struct LessEqual : Functor<2, bools | integers | floats> {
  static constexpr std::string_view name = "less_equal";
  template <class T>
  static bool scalar(T a, T b) {
    return a <= b;
  }
};

struct Greater : Functor<2, bools | integers | floats> {
  static constexpr std::string_view name = "greater";
  template <class T>
  static bool scalar(T a, T b) {
    return a > b;
  }
};

struct GreaterEqual : Functor<2, bools | integers | floats> {
  static constexpr std::string_view name = "greater_equal";
  template <class T>
  static bool scalar(T a, T b) {
    return a >= b;
  }
};

struct LogicalAnd : Functor<2, bools> {
  static constexpr std::string_view name = "logical_and";
  static bool scalar(bool a, bool b) { return a && b; }
};

struct LogicalOr : Functor<2, bools> {
  static constexpr std::string_view name = "logical_or";
  static bool scalar(bool a, bool b) { return a || b; }
};

struct LogicalXor : Functor<2, bools> {
  static constexpr std::string_view name = "logical_xor";
  static bool scalar(bool a, bool b) { return a != b; }
};

struct Maximum : Functor<2, bools | integers | floats> {
  static constexpr std::string_view name = "maximum";
  template <class T>
  static T scalar(T a, T b) {
    const T greater = a > b ? a : b;
    return std::isnan(a) ? a : greater;
  }
};

struct Minimum : Functor<2, bools | integers | floats> {
  static constexpr std::string_view name = "minimum";
  template <class T>
  static T scalar(T a, T b) {
    const T lesser = a < b ? a : b;
    return std::isnan(a) ? a : lesser;
  }
};

struct Clip : Functor<3, bools | integers | floats> {
  static constexpr std::string_view name = "clip";
  template <class T>
  static T scalar(T x, T low, T high) {
    return Minimum::scalar(Maximum::scalar(x, low), high);
  }
};

struct Where : WrappingFunctor<3, bools | integers | floats> {
  static constexpr std::string_view name = "where";
  static constexpr bool has_condition = true;
  template <class T>
  static T scalar(bool condition, T a, T b) {
    return condition ? a : b;
  }
};

using ComparisonFunctors = FunctorList<Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, LogicalAnd, LogicalOr,
                                       LogicalXor, Maximum, Minimum, Clip, Where>;

}  // namespace tenslet::detail::functors
