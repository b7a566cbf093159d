#include "ops/nn/dense.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"

void tenslet::detail::register_dense() {
  join_once([](KernelRegistry& registry) {
    register_dense_ops(registry);
    register_loss_ops(registry);
    identify(registry, {&known::linear});
    register_cpu_dense(registry);
  });
}
