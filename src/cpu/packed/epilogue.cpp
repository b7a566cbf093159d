#include "cpu/elementwise/math_functors.h"
#include "cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/packed/epilogue.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/packed/epilogue-inl.h"
#include "cpu/simd/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// GELU is `max(x, 0) - |x| * P(Z > |x|)` for a normal Z. The logarithm of that probability is nearly a parabola, so a
/// short polynomial keeps the term within 1e-7, in a third of the time that the elementwise op takes to keep the far
/// tail's every bit. The coefficients are a minimax fit on [0, 6], weighted by the term's size.
HWY_INLINE FloatVector quick_gelu(FloatVector x) {
  static constexpr float log_tail[] = {-8.623955523e-07F, 1.414903818e-05F,  -6.704108091e-05F,
                                       -2.431627945e-04F, 5.086919293e-03F,  -3.651724011e-02F,
                                       -3.182570040e-01F, -7.978902459e-01F, -6.931470633e-01F};
  const Floats d;
  const FloatVector near = hn::IfThenElseZero(hn::Lt(hn::Abs(x), constant(d, 6)), hn::Abs(x));
  const Reduced<FloatVector> reduced = reduce(d, polynomial(d, near, log_tail));
  const FloatVector factor = hn::Mul(near, power_of_two(d, reduced.shifted));
  return hn::NegMulAdd(factor, small_exp(d, reduced.r), at_least(x, hn::Zero(d)));
}

template <Activation activation>
HWY_INLINE FloatVector evaluate(FloatVector x, FloatVector alpha, FloatVector beta) {
  const Floats d;
  if constexpr (activation == Activation::leaky_relu) {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, alpha), x);
  } else if constexpr (activation == Activation::sigmoid) {
    return sigmoid(d, x);
  } else if constexpr (activation == Activation::tanh) {
    return tanh(d, x);
  } else if constexpr (activation == Activation::silu) {
    return gated(d, x, x);
  } else if constexpr (activation == Activation::gelu) {
    return quick_gelu(x);
  } else if constexpr (activation == Activation::gelu_tanh) {
    const auto rate = hn::MulAdd(hn::Mul(x, x), constant(d, functors::gelu_cubic), constant(d, functors::gelu_linear));
    return gated(d, x, hn::Mul(x, rate));
  } else if constexpr (activation == Activation::hard_sigmoid) {
    return at_most(at_least(hn::MulAdd(x, alpha, beta), hn::Zero(d)), constant(d, 1));
  } else if constexpr (activation == Activation::hard_swish) {
    return hn::Mul(x, evaluate<Activation::hard_sigmoid>(x, alpha, beta));
  } else {
    return x;
  }
}

template <Activation activation>
HWY_NOINLINE HWY_FLATTEN void activate_as(const Epilogue& epilogue, float* values, std::int64_t stride,
                                          std::int64_t rows, std::int64_t columns) {
  const Floats d;
  const FloatVector alpha = hn::Set(d, epilogue.alpha);
  const FloatVector beta = hn::Set(d, epilogue.beta);
  const FloatVector factor = hn::Set(d, epilogue.scale);
  // Adding a negative zero keeps the sign of every zero.
  const FloatVector shift = hn::Set(d, epilogue.shift == 0 ? -0.0F : epilogue.shift);
  const std::int64_t whole = columns - columns % float_lanes;
  for (std::int64_t row = 0; row < rows; ++row) {
    float* const line = values + row * stride;
    for (std::int64_t column = 0; column < whole; column += float_lanes) {
      const FloatVector x = hn::LoadU(d, line + column);
      hn::StoreU(hn::MulAdd(evaluate<activation>(x, alpha, beta), factor, shift), d, line + column);
    }
    if (whole == columns) continue;
    const FloatVector x = load_first(line + whole, columns - whole);
    store_first(hn::MulAdd(evaluate<activation>(x, alpha, beta), factor, shift), line + whole, columns - whole);
  }
}

}  // namespace

void activate(const Epilogue& epilogue, float* values, std::int64_t stride, std::int64_t rows, std::int64_t columns) {
  if (stride == columns) {
    columns *= rows;
    rows = 1;
  }
  using enum Activation;
  static constexpr std::array forms{activate_as<none>,      activate_as<none>,      activate_as<leaky_relu>,
                                    activate_as<sigmoid>,   activate_as<tanh>,      activate_as<silu>,
                                    activate_as<gelu>,      activate_as<gelu_tanh>, activate_as<hard_sigmoid>,
                                    activate_as<hard_swish>};
  forms[static_cast<std::size_t>(epilogue.activation)](epilogue, values, stride, rows, columns);
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
