// Convolution joins the registry on first use. Nothing else refers to it, so only its users link it.

#include "ops/nn/convolution.h"

#include "backends/cpu/products/conv/conv_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"

void tenslet::detail::register_convolution() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_convolution_ops(registry);
    register_kernels(registry, "reference", false, {unless_tailored(list_reference_convolution)});
    register_kernels(registry, "simd", false, {list_simd_convolution});
  });
}
