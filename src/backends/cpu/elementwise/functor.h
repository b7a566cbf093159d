#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/dtype_dispatch.h"
#include "tenslet/op_attributes.h"

// An elementwise kernel is a functor: a struct with the op's `name` and a `scalar` function template, which defines
// the op for one element. The reference kernel calls it. The SIMD kernel loops over it and lets the compiler vectorise,
// unless the functor has a hand-written vector form in math_rows.cpp.

namespace tenslet::detail {

/// The kinds of dtype that a functor takes.
inline constexpr unsigned bools = 1;
inline constexpr unsigned integers = 2;
inline constexpr unsigned floats = 4;
inline constexpr unsigned complexes = 8;

template <std::size_t operands, unsigned kinds>
struct Functor {
  static constexpr std::size_t arity = operands;
  /// If true, signed integers reuse the code for unsigned ones, where overflow wraps.
  static constexpr bool ignores_sign = false;
  /// If true, 16-bit floats are computed in float32.
  static constexpr bool widens = true;
  /// If true, `scalar` takes the value of ParameterAttributes as its last argument.
  static constexpr bool has_parameter = false;
  /// If true, the first operand is bool, whatever the dtype.
  static constexpr bool has_condition = false;

  template <class T>
  static constexpr bool takes = (kinds & (1U << static_cast<unsigned>(kind_of(dtype_of<T>)))) != 0;
};

template <std::size_t operands, unsigned kinds>
struct WrappingFunctor : Functor<operands, kinds> {
  static constexpr bool ignores_sign = true;
};

template <class... Functors>
struct FunctorList {};

/// The type that a functor computes elements of `T` in.
template <class F, class T>
using LaneOf = typename std::conditional_t<F::ignores_sign && is_signed_integer(dtype_of<T>), std::make_unsigned<T>,
                                           std::type_identity<std::conditional_t<F::widens, Computed<T>, T>>>::type;

/// Bools lie in memory as bytes, of which any but 0 is true.
template <class T>
using InMemory = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class F, class T, std::size_t operand>
using OperandOf = std::conditional_t<F::has_condition && operand == 0, bool, T>;

/// The functor's result for element `index` of each row.
template <class F, class T, std::size_t... operand>
[[gnu::always_inline]] inline auto evaluate_at(const void* const* rows, std::int64_t index,
                                               [[maybe_unused]] double parameter,
                                               std::index_sequence<operand...> /*operands*/) {
  if constexpr (F::has_parameter) {
    return F::scalar(static_cast<const T*>(rows[operand])[index]..., static_cast<T>(parameter));
  } else {
    return F::scalar(static_cast<OperandOf<F, T, operand>>(
        static_cast<const InMemory<OperandOf<F, T, operand>>*>(rows[operand])[index])...);
  }
}

template <class F, class T>
using ResultOf = decltype(evaluate_at<F, T>(nullptr, 0, 0, std::make_index_sequence<F::arity>()));

/// Computes `count` contiguous elements. The output may be one of the inputs.
using RowFunction = void (*)(void* output, const void* const* inputs, std::int64_t count, double parameter);

/// A functor's code for one dtype.
struct RowKernel {
  std::string_view op;
  DType dtype;
  RowFunction function;
  /// The dtypes that the function reads and writes.
  DType lane;
  DType output_lane;
  bool has_condition;
  bool has_parameter;
  /// It takes many instructions an element, so it is worth sharing among threads sooner.
  bool is_costly = false;

  DType input_lane(std::size_t operand) const { return has_condition && operand == 0 ? DType::boolean : lane; }
};

/// Calls `add` with a RowKernel for each functor and each dtype that it takes; `Rows<F, T>::run` is the code.
template <template <class, class> class Rows, class... Functors, class Add>
void for_each_row_kernel(FunctorList<Functors...> /*functors*/, Add add) {
  const auto add_functor = [&]<class F>(F /*functor*/) {
    const auto add_type = [&]<class T>(T /*element*/) {
      if constexpr (F::template takes<T>) {
        using Lane = LaneOf<F, T>;
        using Result = ResultOf<F, Lane>;
        // Signed integers are reinterpreted as unsigned, without a conversion.
        constexpr DType lane = std::is_integral_v<T> ? dtype_of<T> : dtype_of<Lane>;
        add(RowKernel{F::name, dtype_of<T>, Rows<F, Lane>::run, lane,
                      std::is_same_v<Result, Lane> ? lane : dtype_of<Result>, F::has_condition, F::has_parameter});
      }
    };
    std::apply([&](auto... elements) { (add_type(elements), ...); }, ElementTypes());
  };
  (add_functor(Functors()), ...);
}

}  // namespace tenslet::detail
