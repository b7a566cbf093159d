#include "backends/cpu/products/conv/conv_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_convolution(KernelRegistry& registry) {
  register_kernels(registry, "reference", false, {unless_tailored(list_reference_convolution)});
  register_kernels(registry, "simd", false, {list_simd_convolution});
}
