// The Fourier transforms join the registry on first use. Nothing else refers to them, so only their users link them.

#include "tenslet/fft.h"

#include "backends/cpu/fft/fft_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"
#include "ops/fft.h"

void tenslet::fft::register_ops() {
  using namespace detail;
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_fft_ops(registry);
    register_kernels(registry, "reference", false, {unless_tailored(list_reference_fft)});
    register_kernels(registry, "simd", false, {list_simd_fft});
  });
}
