#include "backends/cpu/recurrent/operands.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_recurrence(KernelRegistry& registry) {
  register_kernels(registry, "reference", true, {unless_tailored(list_reference_recurrence)});
  register_kernels(registry, "simd", true, {if_kept({"recurrence"}, list_simd_recurrence)});
}
