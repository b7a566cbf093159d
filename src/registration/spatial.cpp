// Pooling and resampling join the registry on first use, so only their users link them.

#include "ops/nn/spatial.h"

#include "cpu/spatial/kernel_lists.h"
#include "registration/kernels.h"

void tenslet::detail::register_spatial() {
  [[maybe_unused]] static const bool registered = [] {
    KernelRegistry& registry = KernelRegistry::global();
    register_pooling_ops(registry);
    register_resampling_ops(registry);
    register_kernels(registry, "reference", false, {list_reference_spatial});
    register_kernels(registry, "simd", false, {list_simd_max_pool, list_simd_resample, list_simd_grid_sample});
    return true;
  }();
}
