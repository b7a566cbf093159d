#include "ops/detection.h"

#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"

void tenslet::detail::register_detection() {
  join_once([](KernelRegistry& registry) {
    register_detection_ops(registry);
    register_cpu_detection(registry);
  });
}
