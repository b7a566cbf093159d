#include "ops/nn/spatial.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"
#include "base/tailoring.h"

void tenslet::detail::register_spatial() {
  join_once([](KernelRegistry& registry) {
    register_pooling_ops(registry);
    if constexpr (keeps_op("resample") || keeps_op("grid_sample")) register_resampling_ops(registry);
    register_cpu_spatial(registry);
  });
}
