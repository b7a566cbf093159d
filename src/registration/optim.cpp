// The optimizers' steps join the registry on first use, so only programs that train link them.

#include "base/immortal.h"
#include "cpu/optim/kernel_lists.h"
#include "ops/optimizer_steps.h"
#include "registration/kernels.h"

void tenslet::detail::register_optim() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_optimizer_step_ops(registry);
    register_kernels(registry, "reference", true, {list_reference_optim});
    register_kernels(registry, "simd", true, {list_simd_optim});
  });
}
