// The optimizers' steps join the registry on first use, so only programs that train link them.

#include "cpu/optim/kernel_lists.h"
#include "ops/optimizer_steps.h"
#include "registration/kernels.h"

void tenslet::detail::register_optim() {
  [[maybe_unused]] static const bool registered = [] {
    KernelRegistry& registry = KernelRegistry::global();
    register_optimizer_step_ops(registry);
    register_kernels(registry, "reference", true, {list_reference_optim});
    register_kernels(registry, "simd", true, {list_simd_optim});
    return true;
  }();
}
