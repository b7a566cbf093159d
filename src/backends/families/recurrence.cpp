#include "ops/fused/recurrence.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"

void tenslet::detail::register_recurrence() {
  join_once([](KernelRegistry& registry) {
    registry.add(recurrence_op);
    register_cpu_recurrence(registry);
  });
}
