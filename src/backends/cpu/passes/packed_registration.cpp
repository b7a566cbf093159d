// The ops with packed weights join the registry when the first weight is packed.

#include "backends/cpu/passes/packed_ops.h"

#include "backends/cpu/products/prepacked/prepacked_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"

void tenslet::detail::register_packed() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_packed_ops(registry);
    register_kernels(registry, "reference", false, {unless_tailored(list_reference_packed)});
    register_kernels(registry, "simd", false, {list_simd_packed});
  });
}
