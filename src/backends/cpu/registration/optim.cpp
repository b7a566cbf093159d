// The optimizers' steps join the registry on first use, so only programs that train link them.

#include "backends/cpu/optim/optim_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "ops/optimizer_steps.h"

void tenslet::detail::register_optim() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_optimizer_step_ops(registry);
    register_kernels(registry, "reference", true, {list_reference_optim});
    register_kernels(registry, "simd", true, {list_simd_optim});
  });
}
