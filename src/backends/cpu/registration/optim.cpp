#include "backends/cpu/optim/optim_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_optim(KernelRegistry& registry) {
  register_kernels(registry, "reference", true, {list_reference_optim});
  register_kernels(registry, "simd", true, {list_simd_optim});
}
