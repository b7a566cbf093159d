#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"
#include "ops/optimizer_steps.h"

void tenslet::detail::register_optim() {
  join_once([](KernelRegistry& registry) {
    register_optimizer_step_ops(registry);
    register_cpu_optim(registry);
  });
}
