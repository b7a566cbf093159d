#include "backends/cpu/products/int8/int8_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_quantized(KernelRegistry& registry) {
  register_kernels(registry, "reference", false, {unless_tailored(list_reference_quantized)});
  register_kernels(registry, "simd", false, {list_simd_quantization, list_simd_integer_products});
}
