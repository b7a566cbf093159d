#include "ops/quantized/quantized.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"

void tenslet::detail::register_quantized() {
  join_once([](KernelRegistry& registry) {
    register_quantization_ops(registry);
    register_integer_product_ops(registry);
    identify(registry, {&known::dequantize, &known::integer_matmul, &known::integer_conv});
    register_cpu_quantized(registry);
  });
}
