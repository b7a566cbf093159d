#include "backends/cpu/linalg/linalg_kernels.h"
#include "backends/cpu/registration/kernels.h"

void tenslet::detail::register_cpu_linalg(KernelRegistry& registry) {
  register_kernels(registry, "reference", true, {list_linalg_elimination, list_linalg_orthogonal});
}
