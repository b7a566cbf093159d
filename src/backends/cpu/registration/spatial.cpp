// Pooling and resampling join the registry on first use, so only their users link them.

#include "ops/nn/spatial.h"

#include "backends/cpu/registration/kernels.h"
#include "backends/cpu/spatial/spatial_kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"

void tenslet::detail::register_spatial() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_pooling_ops(registry);
    if constexpr (keeps_op("resample") || keeps_op("grid_sample")) register_resampling_ops(registry);
    register_kernels(registry, "reference", false, {unless_tailored(list_reference_spatial)});
    register_kernels(registry, "simd", false,
                     {if_kept({"max_pool"}, list_simd_max_pool), if_kept({"resample"}, list_simd_resample),
                      if_kept({"grid_sample"}, list_simd_grid_sample)});
  });
}
