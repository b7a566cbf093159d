#include "ops/fused/recurrence.h"

#include "backends/cpu/recurrent/operands.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"

void tenslet::detail::register_recurrence() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    registry.add(recurrence_op);
    register_kernels(registry, "reference", true, {unless_tailored(list_reference_recurrence)});
    register_kernels(registry, "simd", true, {if_kept({"recurrence"}, list_simd_recurrence)});
  });
}
