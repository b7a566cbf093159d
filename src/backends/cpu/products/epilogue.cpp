#include "backends/cpu/elementwise/math_functors.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/epilogue.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/products/epilogue-inl.h"
#include "backends/cpu/simd/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// GELU is `max(x, 0) - |x| * P(Z > |x|)` for a normal Z. The logarithm of that probability is nearly a parabola, so a
/// short polynomial keeps the term's absolute error within 1e-7. That takes a third of the time of the elementwise op,
/// which also keeps the relative error small far into the tail. The coefficients are a minimax fit on [0, 6], weighted
/// by the term's size.
///
/// Several vectors are interleaved step by step, which hides the latency of each one's chain of FMAs.
template <int count>
HWY_INLINE void quick_gelu(FloatVector (&x)[count]) {
  static constexpr float log_tail[] = {-8.623955523e-07F, 1.414903818e-05F,  -6.704108091e-05F,
                                       -2.431627945e-04F, 5.086919293e-03F,  -3.651724011e-02F,
                                       -3.182570040e-01F, -7.978902459e-01F, -6.931470633e-01F};
  const Floats d;
  FloatVector near[count];
  FloatVector r[count];
  FloatVector sum[count];
  const auto each = [](auto step) {
#pragma GCC unroll 8
    for (int index = 0; index < count; ++index) step(index);
  };
  const auto horner = [&](const auto& coefficients, const FloatVector* argument) {
    each([&](int i) { sum[i] = hn::Set(d, coefficients[0]); });
    const std::size_t terms = std::size(coefficients);
#pragma GCC unroll 8
    for (std::size_t term = 1; term < terms; ++term)
      each([&](int i) { sum[i] = hn::MulAdd(sum[i], argument[i], hn::Set(d, coefficients[term])); });
  };
  each([&](int i) { near[i] = hn::IfThenElseZero(hn::Lt(hn::Abs(x[i]), constant(d, 6)), hn::Abs(x[i])); });
  horner(log_tail, near);
  each([&](int i) {
    const Reduced<FloatVector> reduced = reduce(d, sum[i]);
    r[i] = reduced.r;
    near[i] = hn::Mul(near[i], power_of_two(d, reduced.shifted));
  });
  horner(Polynomials<float>::exp_tail, r);
  each([&](int i) { sum[i] = hn::MulAdd(hn::MulAdd(sum[i], r[i], constant(d, 1)), r[i], constant(d, 1)); });
  each([&](int i) { x[i] = hn::NegMulAdd(near[i], sum[i], at_least(x[i], hn::Zero(d))); });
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
    FloatVector one[] = {x};
    quick_gelu(one);
    return one[0];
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
  std::int64_t row = 0;
  if constexpr (activation == Activation::gelu) {
    constexpr int batch = has_many_registers ? 8 : 4;
    for (; whole == columns && row + batch <= rows; row += batch) {
      for (std::int64_t column = 0; column < whole; column += float_lanes) {
        float* const corner = values + row * stride + column;
        FloatVector x[batch];
#pragma GCC unroll 8
        for (int index = 0; index < batch; ++index) x[index] = hn::LoadU(d, corner + index * stride);
        quick_gelu(x);
#pragma GCC unroll 8
        for (int index = 0; index < batch; ++index)
          hn::StoreU(hn::MulAdd(x[index], factor, shift), d, corner + index * stride);
      }
    }
  }
  for (; row < rows; ++row) {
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
  if (stride == columns && columns % float_lanes != 0) {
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
