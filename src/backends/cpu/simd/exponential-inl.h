// The exponential and the functions built on it, for float and double vectors, over the whole range of each.

#if defined(TENSLET_CPU_SIMD_EXPONENTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_SIMD_EXPONENTIAL_INL_H
#undef TENSLET_CPU_SIMD_EXPONENTIAL_INL_H
#else
#define TENSLET_CPU_SIMD_EXPONENTIAL_INL_H
#endif

#include <numbers>

#include "backends/cpu/simd/polynomials.h"
#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// One constant for floats and another for doubles.
template <class D>
HWY_INLINE hn::Vec<D> constant(D d, double for_float, double for_double) {
  using T = hn::TFromD<D>;
  return hn::Set(d, static_cast<T>(sizeof(T) == 4 ? for_float : for_double));
}

template <class D>
HWY_INLINE hn::Vec<D> constant(D d, double value) {
  return constant(d, value, value);
}

template <class D, class V, class T, std::size_t terms>
HWY_INLINE V polynomial(D d, V x, const T (&coefficients)[terms]) {
  V result = hn::Set(d, coefficients[0]);
#pragma GCC unroll 32
  for (std::size_t term = 1; term < terms; ++term) result = hn::MulAdd(result, x, hn::Set(d, coefficients[term]));
  return result;
}

/// Whether `scale` is one instruction (AVX-512's vscalefps).
inline constexpr bool has_scale_instruction = HWY_TARGET == HWY_AVX3;

/// The result of range reduction: an argument written as `n * ln(2) + r`, with `n` an integer and `r` small.
template <class V>
struct Reduced {
  V n;
  V r;
  /// `n + rounding_shift`.
  V shifted;
};

/// ln(2) in two parts, for Cody-Waite reduction. The head is short enough for its product with an exponent to be exact
/// without FMA.
template <class D>
HWY_INLINE hn::Vec<D> ln2_head(D d) {
  return constant(d, 0x1.62E4p-1, 0x1.62E42FEEp-1);
}

template <class D>
HWY_INLINE hn::Vec<D> ln2_tail(D d) {
  return constant(d, 1.4286068203094173e-6, 1.9082149292705877e-10);
}

template <class D, class V>
HWY_INLINE Reduced<V> reduce(D d, V x) {
  const V shift = hn::Set(d, rounding_shift<hn::TFromD<D>>);
  const V shifted = hn::MulAdd(x, constant(d, std::numbers::log2e), shift);
  const V n = hn::Sub(shifted, shift);
  return {n, hn::NegMulAdd(n, ln2_tail(d), hn::NegMulAdd(n, ln2_head(d), x)), shifted};
}

/// `exp(r) - 1` for a reduced argument.
template <class D, class V>
HWY_INLINE V small_expm1(D d, V r) {
  return hn::MulAdd(hn::Mul(r, r), polynomial(d, r, Polynomials<hn::TFromD<D>>::exp_tail), r);
}

template <class D, class V>
HWY_INLINE V small_exp(D d, V r) {
  const V one = constant(d, 1);
  return hn::MulAdd(hn::MulAdd(polynomial(d, r, Polynomials<hn::TFromD<D>>::exp_tail), r, one), r, one);
}

/// `exp(x)`, for `x` up to a little past where it overflows. A result that would underflow to 0 is set to 0 directly,
/// since an underflow takes Intel CPUs over 100 cycles.
template <class D, class V>
HWY_INLINE V exp_of_bounded(D d, V x) {
  // Ordinary results need only one power of two, which gives the same bits in fewer steps than `scale` takes.
  if (!has_scale_instruction && HWY_LIKELY(hn::AllTrue(d, hn::Lt(hn::Abs(x), constant(d, 87, 708))))) {
    const Reduced<V> ordinary = reduce(d, x);
    return hn::Mul(small_exp(d, ordinary.r), power_of_two(d, ordinary.shifted));
  }
  const V lowest = constant(d, -104, -746);
  const Reduced<V> reduced = reduce(d, at_least(x, lowest));
  return scale(d, hn::IfThenZeroElse(hn::Lt(x, lowest), small_exp(d, reduced.r)), reduced.n);
}

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  return exp_of_bounded(d, at_most(x, constant(d, 89, 710)));
}

template <class D, class V>
HWY_INLINE V exp2(D d, V x) {
  x = at_least(at_most(x, constant(d, 129, 1025)), constant(d, -151, -1076));
  const V n = hn::Round(x);
  return scale(d, small_exp(d, hn::Mul(hn::Sub(x, n), constant(d, std::numbers::ln2))), n);
}

template <class D, class V>
HWY_INLINE V expm1(D d, V x) {
  const Reduced<V> reduced = reduce(d, at_least(at_most(x, constant(d, 89, 710)), constant(d, -40)));
  const V small = small_expm1(d, reduced.r);
  // Half of 2^n, since 2^n overflows a little before the result does.
  const V half_power = power_of_two(d, hn::Sub(reduced.shifted, constant(d, 1)));
  const V half = hn::MulAdd(half_power, small, hn::Sub(half_power, constant(d, 0.5)));
  return hn::CopySign(hn::IfThenElse(hn::Eq(reduced.n, hn::Zero(d)), small, hn::Add(half, half)), x);
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V magnitude = at_most(hn::Abs(x), constant(d, 10, 20));
  const Reduced<V> reduced = reduce(d, hn::Add(magnitude, magnitude));
  const V power = power_of_two(d, reduced.shifted);
  const V grown = hn::MulAdd(power, small_expm1(d, reduced.r), hn::Sub(power, constant(d, 1)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, constant(d, 2))), x);
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = constant(d, 1);
  const V decay = exp_of_bounded(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), decay, one), hn::Add(one, decay));
}

/// `x * sigmoid(gate)`, where the two have the same sign and `|x| <= |gate|`. The scaling comes last, so that the
/// product keeps its precision where the sigmoid alone would be subnormal.
template <class D, class V>
HWY_INLINE V gated(D d, V x, V gate) {
  const V lowest = constant(d, -112, -760);
  const V negated = hn::Neg(hn::Abs(gate));
  const Reduced<V> reduced = reduce(d, at_least(negated, lowest));
  const V mantissa = hn::IfThenZeroElse(hn::Lt(negated, lowest), small_exp(d, reduced.r));
  // `decay` is only added to 1, so its exponent is clamped at -60, which keeps it normal.
  const V decay =
      hn::Mul(mantissa, power_of_two(d, hn::Max(reduced.shifted, hn::Set(d, rounding_shift<hn::TFromD<D>> - 60))));
  const auto negative = hn::Lt(gate, hn::Zero(d));
  const V numerator = hn::IfThenElse(negative, hn::Mul(at_least(x, lowest), mantissa), x);
  return scale(d, hn::Div(numerator, hn::Add(constant(d, 1), decay)), hn::IfThenElseZero(negative, reduced.n));
}

/// `factor * erfc(z)`, where `z = x * sqrt(rate)`, `rate` is 1 or 0.5, and `0 <= z <= erfc_largest`.
template <class D, class V>
HWY_INLINE V scaled_erfc(D d, V x, V z, double rate, V factor) {
  using T = hn::TFromD<D>;
  // exp(-z^2) magnifies any error in the square. Half of x's bits square exactly, and the rest is small.
  const hn::RebindToUnsigned<D> bits;
  const V head = hn::And(x, hn::BitCast(d, hn::Set(bits, ~hwy::MakeUnsigned<T>{0} << (sizeof(T) == 4 ? 12U : 27U))));
  const V minus_rate = constant(d, -rate);
  const V exact = hn::Mul(hn::Mul(head, head), minus_rate);
  const V rest = hn::Mul(hn::Mul(hn::Sub(x, head), hn::Add(x, head)), minus_rate);
  const V n = reduce(d, hn::Add(exact, rest)).n;
  const V partly = hn::Add(hn::NegMulAdd(n, ln2_head(d), exact), rest);
  const V mantissa = small_exp(d, hn::NegMulAdd(n, ln2_tail(d), partly));

  const V centre = hn::Set(d, Polynomials<T>::erfc_centre);
  const V flat = polynomial(d, hn::Div(hn::Sub(z, centre), hn::Add(z, centre)), Polynomials<T>::flat_erfc);
  const V ratio = hn::Div(factor, hn::MulAdd(z, constant(d, 2), constant(d, 1)));
  return scale(d, hn::Mul(hn::MulAdd(mantissa, flat, mantissa), ratio), n);
}

template <class D, class V>
HWY_INLINE V erfc(D d, V x) {
  const V z = at_most(hn::Abs(x), hn::Set(d, Polynomials<hn::TFromD<D>>::erfc_largest));
  // Near 0 nothing cancels in 1 - erf(z), which then has the smaller error.
  const V near =
      hn::NegMulAdd(z, polynomial(d, hn::Mul(z, z), Polynomials<hn::TFromD<D>>::erf_ratio), hn::Sub(constant(d, 1), z));
  const V tail = hn::IfThenElse(hn::Lt(z, constant(d, 0.75)), near, scaled_erfc(d, z, z, 1, constant(d, 1)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(constant(d, 2), tail), tail);
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V one = constant(d, 1);
  const V z = at_most(hn::Abs(x), constant(d, 6));
  const V near = hn::MulAdd(z, polynomial(d, hn::Mul(z, z), Polynomials<hn::TFromD<D>>::erf_ratio), z);
  const auto is_near = hn::Lt(z, one);
  if (hn::AllTrue(d, is_near)) return hn::CopySignToAbs(near, x);
  return hn::CopySignToAbs(hn::IfThenElse(is_near, near, hn::Sub(one, scaled_erfc(d, z, z, 1, one))), x);
}

/// `x * (1 - erfc(x / sqrt(2)) / 2)`, which for negative `x` is `x * erfc(-x / sqrt(2)) / 2`.
template <class D, class V>
HWY_INLINE V gelu(D d, V x) {
  const auto negative = hn::Lt(x, hn::Zero(d));
  // For positive x the tail is negligible long before it underflows.
  const V magnitude = at_most(hn::Abs(x), hn::IfThenElse(negative, constant(d, 15, 39), constant(d, 9)));
  const V tail = scaled_erfc(d, magnitude, hn::Mul(magnitude, constant(d, 1 / std::numbers::sqrt2)), 0.5,
                             hn::Mul(magnitude, constant(d, 0.5)));
  return hn::IfThenElse(negative, hn::Neg(tail), hn::Sub(x, tail));
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
