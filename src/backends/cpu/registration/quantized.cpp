// The ops of quantized models join the registry on first use.

#include "ops/quantized/quantized.h"

#include "backends/cpu/products/int8/int8_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"

void tenslet::detail::register_quantized() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_quantization_ops(registry);
    register_integer_product_ops(registry);
    register_kernels(registry, "reference", false, {unless_tailored(list_reference_quantized)});
    register_kernels(registry, "simd", false, {list_simd_quantization, list_simd_integer_products});
  });
}
