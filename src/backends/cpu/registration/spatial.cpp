#include "backends/cpu/registration/kernels.h"
#include "backends/cpu/spatial/spatial_kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_spatial(KernelRegistry& registry) {
  register_kernels(registry, "reference", false, {unless_tailored(list_reference_spatial)});
  register_kernels(registry, "simd", false,
                   {if_kept({"max_pool"}, list_simd_max_pool), if_kept({"resample"}, list_simd_resample),
                    if_kept({"grid_sample"}, list_simd_grid_sample)});
}
