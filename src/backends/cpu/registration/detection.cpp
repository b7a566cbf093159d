#include "backends/cpu/detection/detection_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_detection(KernelRegistry& registry) {
  register_kernels(registry, "reference", true, {unless_tailored(list_reference_detection)});
  register_kernels(
      registry, "simd", true,
      {if_kept({"non_max_suppression"}, list_simd_suppression), if_kept({"roi_align"}, list_simd_roi_align)});
}
