#include "backends/cpu/optim/step_rows.h"

#include <array>

#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/optim/step_rows.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// Each of these updates the elements from `begin` to `end`, which are a whole number of vectors apart.
struct SgdLanes {
  template <class D, class T = hn::TFromD<D>>
  static HWY_INLINE void run(D d, const StepRow& row, const StepFactors& factors, std::int64_t begin,
                             std::int64_t end) {
    T* const parameters = reinterpret_cast<T*>(row.parameter);
    const T* const gradients = reinterpret_cast<const T*>(row.gradient);
    T* const buffers = reinterpret_cast<T*>(row.state[0]);
    const auto sign = hn::Set(d, static_cast<T>(factors.gradient_sign));
    const auto decay = hn::Set(d, static_cast<T>(factors.weight_decay));
    const auto step_size = hn::Set(d, static_cast<T>(factors.step_size));
    const auto momentum = hn::Set(d, static_cast<T>(factors.momentum));
    const auto undamped = hn::Set(d, static_cast<T>(factors.undamped));
    const bool decays = factors.weight_decay != 0;
    const bool first = factors.first;
    const bool nesterov = factors.nesterov;

    for (std::int64_t index = begin; index < end; index += lanes_of<D>) {
      prefetch(parameters + index, stream_lead_bytes);
      prefetch(gradients + index, stream_lead_bytes);
      const auto parameter = hn::LoadU(d, parameters + index);
      auto direction = hn::Mul(hn::LoadU(d, gradients + index), sign);
      if (decays) direction = hn::MulAdd(decay, parameter, direction);
      if (buffers != nullptr) {
        prefetch(buffers + index, stream_lead_bytes);
        const auto buffer =
            first ? direction : hn::MulAdd(undamped, direction, hn::Mul(momentum, hn::LoadU(d, buffers + index)));
        hn::StoreU(buffer, d, buffers + index);
        direction = nesterov ? hn::MulAdd(momentum, buffer, direction) : buffer;
      }
      hn::StoreU(hn::NegMulAdd(step_size, direction, parameter), d, parameters + index);
    }
  }
};

struct AdamLanes {
  template <class D, class T = hn::TFromD<D>>
  static HWY_INLINE void run(D d, const StepRow& row, const StepFactors& factors, std::int64_t begin,
                             std::int64_t end) {
    T* const parameters = reinterpret_cast<T*>(row.parameter);
    const T* const gradients = reinterpret_cast<const T*>(row.gradient);
    T* const means = reinterpret_cast<T*>(row.state[0]);
    T* const squares = reinterpret_cast<T*>(row.state[1]);
    T* const maxima = reinterpret_cast<T*>(row.state[2]);
    const auto sign = hn::Set(d, static_cast<T>(factors.gradient_sign));
    const auto decay = hn::Set(d, static_cast<T>(factors.weight_decay));
    const auto step_size = hn::Set(d, static_cast<T>(factors.step_size));
    const auto shrinkage = hn::Set(d, static_cast<T>(factors.shrinkage));
    const auto mean_rate = hn::Set(d, static_cast<T>(1 - factors.beta1));
    const auto beta2 = hn::Set(d, static_cast<T>(factors.beta2));
    const auto square_rate = hn::Set(d, static_cast<T>(1 - factors.beta2));
    const auto root_correction = hn::Set(d, static_cast<T>(factors.root_correction));
    const auto eps = hn::Set(d, static_cast<T>(factors.eps));
    const bool decays = factors.weight_decay != 0;
    // Stepping from the old mean all the way to a much smaller gradient would lose that gradient to rounding.
    const bool from_gradient = factors.beta1 <= 0.5;
    const auto beta1 = hn::Set(d, static_cast<T>(factors.beta1));

    for (std::int64_t index = begin; index < end; index += lanes_of<D>) {
      prefetch(parameters + index, stream_lead_bytes);
      prefetch(gradients + index, stream_lead_bytes);
      prefetch(means + index, stream_lead_bytes);
      prefetch(squares + index, stream_lead_bytes);
      const auto parameter = hn::LoadU(d, parameters + index);
      auto gradient = hn::Mul(hn::LoadU(d, gradients + index), sign);
      if (decays) gradient = hn::MulAdd(decay, parameter, gradient);

      auto mean = hn::LoadU(d, means + index);
      const auto gap = hn::Sub(gradient, mean);
      mean = from_gradient ? hn::NegMulAdd(beta1, gap, gradient) : hn::MulAdd(mean_rate, gap, mean);
      hn::StoreU(mean, d, means + index);
      auto square = hn::MulAdd(hn::Mul(square_rate, gradient), gradient, hn::Mul(beta2, hn::LoadU(d, squares + index)));
      hn::StoreU(square, d, squares + index);
      if (maxima != nullptr) {
        prefetch(maxima + index, stream_lead_bytes);
        square = at_least(square, hn::LoadU(d, maxima + index));
        hn::StoreU(square, d, maxima + index);
      }
      const auto direction = hn::Div(mean, hn::MulAdd(hn::Sqrt(square), root_correction, eps));
      hn::StoreU(hn::NegMulAdd(step_size, direction, hn::Mul(parameter, shrinkage)), d, parameters + index);
    }
  }
};

template <class Lanes, class T>
void step_row(const StepRow& row, const StepFactors& factors) {
  using D = hn::ScalableTag<T>;
  const std::int64_t whole = row.count - row.count % lanes_of<D>;
  Lanes::run(D(), row, factors, 0, whole);
  if (whole < row.count) Lanes::run(hn::CappedTag<T, 1>(), row, factors, whole, row.count);
}

}  // namespace

StepRowFunctions step_rows_for(DType lane) {
  if (lane == DType::float64) return {step_row<SgdLanes, double>, step_row<AdamLanes, double>};
  return {step_row<SgdLanes, float>, step_row<AdamLanes, float>};
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::StepRowFunctions tenslet::detail::find_step_rows(DType lane) {
  static constexpr auto finders = TENSLET_PER_TARGET(step_rows_for);
  return finders[target_index()](lane);
}
#endif
