#include "backends/cpu/fft/fft_simd.h"

#include <array>

#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fft/fft_simd.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/fft/passes-inl.h"
#include "backends/cpu/fft/pointwise-inl.h"
#include "backends/cpu/fft/staging-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::fourier::HWY_NAMESPACE {

template <class T>
constexpr VectorKernels<T> kernels{lanes<T>, load<T>,           store<T>,         transform<T>,
                                   turn<T>,  untangle_panel<T>, untangle_line<T>, multiply<T>};

}  // namespace tenslet::detail::fourier::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail::fourier {

template <class T>
const VectorKernels<T>& vector_kernels() {
  static constexpr auto per_target = TENSLET_PER_TARGET(kernels<T>);
  return per_target[target_index()];
}

template const VectorKernels<float>& vector_kernels();
template const VectorKernels<double>& vector_kernels();

}  // namespace tenslet::detail::fourier
#endif
