// The vector forms of the functors in math_functors.h. docs/accuracy.md has their measured errors.

#include <algorithm>
#include <cstring>

#include "backends/cpu/elementwise/math_functors.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/math_rows.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

namespace fn = functors;

/// Leaves the lanes outside `covered` to the scalar function.
template <class D, class M, class V>
HWY_INLINE V only_where(D d, M covered, V value) {
  return hn::IfThenElse(covered, value, hn::NaN(d));
}

template <class D, class V>
HWY_INLINE V log(D d, V x) {
  const V zero = hn::Zero(d);
  const V not_ordinary = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(hn::Inf(d)), only_where(d, hn::Gt(x, zero), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::IsFinite(x)), hn::Log(d, x), not_ordinary);
}

/// A logarithm to another base. Results close to an integer are left to the scalar function, so that powers of the
/// base come out exact.
template <class D, class V>
HWY_INLINE V rebased_log(D d, V x, double factor) {
  const V y = hn::Mul(log(d, x), constant(d, factor));
  return only_where(d, hn::Ge(hn::Abs(hn::Sub(y, hn::Round(y))), hn::Mul(hn::Abs(y), constant(d, 0x1p-21, 0x1p-50))),
                    y);
}

/// Highway reduces the argument with a fixed number of pi's digits. That is too few for a large argument, and for one
/// so near a zero of the function that they cancel. Its peaks can miss 1 by a unit, which everyone would see in
/// `cos(pi)`.
template <class D, class V>
HWY_INLINE V well_reduced(D d, V x, V y) {
  const V magnitude = hn::Abs(x);
  const auto is_ordinary = hn::And(hn::Ge(hn::Abs(y), hn::Mul(magnitude, constant(d, 0x1p-26))),
                                   hn::Lt(hn::Abs(y), constant(d, 1 - 0x1p-22, 1 - 0x1p-51)));
  return only_where(d, hn::And(hn::Lt(magnitude, constant(d, 6000, 39000)), is_ordinary), y);
}

template <class D, class V>
HWY_INLINE V log1p_of_decay(D d, V distance) {
  return hn::Log1p(d, exp_of_bounded(d, hn::Neg(hn::Abs(distance))));
}

/// Exact for floats held in doubles, while the quotient has no more bits than a float.
template <class D, class V>
HWY_INLINE V fmod_of_floats(D d, V a, V b) {
  const V quotient = hn::Trunc(hn::Div(a, b));
  return only_where(d, hn::Lt(hn::Abs(quotient), constant(d, 0x1p24)), hn::CopySign(hn::NegMulAdd(quotient, b, a), a));
}

#define TENSLET_VECTOR_FORM(Name, ...) \
  template <class D, class V>          \
  HWY_INLINE V evaluate(fn::Name, D d, __VA_ARGS__)

TENSLET_VECTOR_FORM(Exp, V x) { return exp(d, x); }
TENSLET_VECTOR_FORM(Exp2, V x) { return exp2(d, x); }
TENSLET_VECTOR_FORM(Expm1, V x) { return expm1(d, x); }
TENSLET_VECTOR_FORM(Tanh, V x) { return tanh(d, x); }
TENSLET_VECTOR_FORM(Erf, V x) { return erf(d, x); }
TENSLET_VECTOR_FORM(Erfc, V x) { return erfc(d, x); }
TENSLET_VECTOR_FORM(Sigmoid, V x) { return sigmoid(d, x); }
TENSLET_VECTOR_FORM(Silu, V x) { return gated(d, x, x); }
TENSLET_VECTOR_FORM(Gelu, V x) { return gelu(d, x); }
TENSLET_VECTOR_FORM(Log, V x) { return log(d, x); }
TENSLET_VECTOR_FORM(Log2, V x) { return rebased_log(d, x, std::numbers::log2e); }
TENSLET_VECTOR_FORM(Log10, V x) { return rebased_log(d, x, std::numbers::log10e); }
TENSLET_VECTOR_FORM(Log1p, V x) {
  return only_where(d, hn::And(hn::Gt(x, constant(d, -1)), hn::IsFinite(x)), hn::Log1p(d, x));
}
TENSLET_VECTOR_FORM(Sin, V x) { return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, well_reduced(d, x, hn::Sin(d, x))); }
TENSLET_VECTOR_FORM(Cos, V x) {
  const auto is_small = hn::Lt(hn::Abs(x), constant(d, 0x1p-8, 0x1p-20));
  return hn::IfThenElse(is_small, hn::NegMulAdd(hn::Mul(x, x), constant(d, 0.5), constant(d, 1)),
                        well_reduced(d, x, hn::Cos(d, x)));
}
TENSLET_VECTOR_FORM(Tan, V x) { return hn::Div(evaluate(fn::Sin(), d, x), evaluate(fn::Cos(), d, x)); }
TENSLET_VECTOR_FORM(Asin, V x) { return hn::Asin(d, x); }
TENSLET_VECTOR_FORM(Acos, V x) { return hn::Acos(d, x); }
TENSLET_VECTOR_FORM(Atan, V x) { return only_where(d, hn::IsFinite(x), hn::Atan(d, x)); }
TENSLET_VECTOR_FORM(Asinh, V x) { return only_where(d, hn::IsFinite(x), hn::Asinh(d, x)); }
TENSLET_VECTOR_FORM(Acosh, V x) {
  return only_where(d, hn::And(hn::Ge(x, constant(d, 1)), hn::IsFinite(x)), hn::Acosh(d, x));
}
TENSLET_VECTOR_FORM(Softplus, V x) {
  return only_where(d, hn::Eq(x, x), hn::Add(hn::Max(x, hn::Zero(d)), log1p_of_decay(d, x)));
}

TENSLET_VECTOR_FORM(Atanh, V x) {
  const V magnitude = hn::Abs(x);
  const V half_log = hn::Mul(hn::Log1p(d, hn::Div(hn::Add(magnitude, magnitude), hn::Sub(constant(d, 1), magnitude))),
                             constant(d, 0.5));
  return only_where(d, hn::Lt(magnitude, constant(d, 1)), hn::CopySignToAbs(half_log, x));
}

TENSLET_VECTOR_FORM(Sinh, V x) {
  const V grown = expm1(d, hn::Abs(x));
  return hn::CopySignToAbs(hn::Mul(hn::Add(grown, hn::Div(grown, hn::Add(grown, constant(d, 1)))), constant(d, 0.5)),
                           x);
}

TENSLET_VECTOR_FORM(Cosh, V x) {
  const V grown = exp(d, hn::Abs(x));
  const V half = constant(d, 0.5);
  return only_where(d, hn::IsFinite(grown), hn::MulAdd(grown, half, hn::Div(half, grown)));
}

TENSLET_VECTOR_FORM(GeluTanh, V x) {
  return gated(d, x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), constant(d, fn::gelu_cubic), constant(d, fn::gelu_linear))));
}

TENSLET_VECTOR_FORM(GeluBackward, V gradient, V given) {
  const V x = at_least(at_most(given, constant(d, 40)), constant(d, -40));
  const V density = hn::Mul(exp(d, hn::Mul(hn::Mul(x, x), constant(d, -0.5))), constant(d, fn::density_peak));
  return hn::Mul(gradient, hn::MulAdd(erfc(d, hn::Mul(x, constant(d, -1 / std::numbers::sqrt2))), constant(d, 0.5),
                                      hn::Mul(x, density)));
}

TENSLET_VECTOR_FORM(LogSoftmaxBackward, V total, V y) {
  return hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Mul(total, exp(d, y)));
}

TENSLET_VECTOR_FORM(Elu, V x, V alpha) {
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(alpha, expm1(d, x)));
}

TENSLET_VECTOR_FORM(Pow, V a, V b) {
  const V magnitude = exp(d, hn::Mul(b, log(d, hn::Abs(a))));
  const V half = hn::Mul(b, constant(d, 0.5));
  const auto is_integer = hn::Eq(b, hn::Trunc(b));
  const auto is_odd = hn::AndNot(hn::Eq(half, hn::Trunc(half)), is_integer);
  return only_where(d, hn::Or(is_integer, hn::Ge(a, hn::Zero(d))),
                    hn::IfThenElse(is_odd, hn::CopySignToAbs(magnitude, a), magnitude));
}

TENSLET_VECTOR_FORM(Fmod, V a, V b) { return fmod_of_floats(d, a, b); }

TENSLET_VECTOR_FORM(Remainder, V a, V b) {
  const V truncated = fmod_of_floats(d, a, b);
  return hn::CopySign(hn::Add(truncated, hn::IfThenElseZero(hn::Lt(hn::Mul(truncated, b), hn::Zero(d)), b)), b);
}

TENSLET_VECTOR_FORM(Hypot, V a, V b) {
  const V squares = hn::MulAdd(a, a, hn::Mul(b, b));
  const auto is_origin = hn::Eq(hn::Or(a, b), hn::Zero(d));
  return only_where(d,
                    hn::Or(is_origin, hn::And(hn::Gt(squares, constant(d, 0x1p-100, 0x1p-900)), hn::IsFinite(squares))),
                    hn::Sqrt(squares));
}

TENSLET_VECTOR_FORM(Atan2, V a, V b) {
  const V angle = evaluate(fn::Atan(), d, hn::Div(a, b));
  return hn::IfThenElse(hn::Lt(b, hn::Zero(d)), hn::Add(angle, hn::CopySign(constant(d, std::numbers::pi), a)), angle);
}

TENSLET_VECTOR_FORM(LogAddExp, V a, V b) {
  const V distance = hn::Sub(a, b);
  return only_where(d, hn::Eq(distance, distance), hn::Add(hn::Max(a, b), log1p_of_decay(d, distance)));
}

#undef TENSLET_VECTOR_FORM

template <class F, class T>
struct MathRows {
  using D = hn::ScalableTag<std::conditional_t<F::coverage == fn::Coverage::widened, double, T>>;
  static constexpr std::int64_t lanes = lanes_of<D>;

  /// Stores a vector of results with its NaN lanes recomputed. The output may be an input, so it is written last.
  HWY_NOINLINE static void patch(T* output, const void* const* inputs, std::int64_t index, const T* results,
                                 double parameter) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      output[index + lane] = std::isnan(results[lane]) ? evaluate_at<F, T>(inputs, index + lane, parameter,
                                                                           std::make_index_sequence<F::arity>())
                                                       : results[lane];
    }
  }

  HWY_NOINLINE HWY_FLATTEN static void run_vectors(T* output, const void* const* inputs, std::int64_t count,
                                                   double parameter) {
    const D d;
    const T* const first = static_cast<const T*>(inputs[0]);
    [[maybe_unused]] const T* const last = static_cast<const T*>(inputs[F::arity - 1]);
    for (std::int64_t index = 0; index < count; index += lanes) {
      prefetch(first + index, stream_lead_bytes);
      prefetch(output + index, stream_lead_bytes);
      hn::Vec<D> result;
      if constexpr (F::has_parameter) {
        result = evaluate(F(), d, load_as(d, first + index), constant(d, parameter));
      } else if constexpr (F::arity == 2) {
        result = evaluate(F(), d, load_as(d, first + index), load_as(d, last + index));
      } else {
        result = evaluate(F(), d, load_as(d, first + index));
      }
      if (F::coverage == fn::Coverage::full || HWY_LIKELY(hn::AllFalse(d, hn::IsNaN(result)))) {
        store_as(d, result, output + index);
      } else {
        T results[lanes];
        store_as(d, result, results);
        patch(output, inputs, index, results, parameter);
      }
    }
  }

  static void run(void* output, const void* const* inputs, std::int64_t count, double parameter) {
    if constexpr (F::coverage == fn::Coverage::widened && std::is_same_v<T, double>) {
      for (std::int64_t index = 0; index < count; ++index) {
        static_cast<T*>(output)[index] =
            evaluate_at<F, T>(inputs, index, parameter, std::make_index_sequence<F::arity>());
      }
    } else {
      const std::int64_t whole = count - count % lanes;
      run_vectors(static_cast<T*>(output), inputs, whole, parameter);
      if (whole == count) return;

      // The last elements go through the same code, so that a result does not depend on its position.
      const auto bytes = static_cast<std::size_t>(count - whole) * sizeof(T);
      T padded[F::arity][lanes];
      const void* rows[F::arity];
      for (std::size_t operand = 0; operand < F::arity; ++operand) {
        std::fill_n(padded[operand], lanes, static_cast<const T*>(inputs[operand])[whole]);
        rows[operand] = std::memcpy(padded[operand], static_cast<const T*>(inputs[operand]) + whole, bytes);
      }
      run_vectors(padded[0], rows, lanes, parameter);
      std::memcpy(static_cast<T*>(output) + whole, padded[0], bytes);
    }
  }
};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void tenslet::detail::list_math_rows(RowKernelList& list) {
  list_rows<TENSLET_EACH_TARGET(MathRows)>(functors::MathFunctors(), list, true);
}
#endif
