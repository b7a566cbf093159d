#include "backends/cpu/fft/fft_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_fft(KernelRegistry& registry) {
  register_kernels(registry, "reference", false, {unless_tailored(list_reference_fft)});
  register_kernels(registry, "simd", false, {list_simd_fft});
}
