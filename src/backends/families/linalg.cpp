#include "tenslet/linalg.h"

#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"
#include "ops/linalg/matrices.h"

void tenslet::linalg::register_ops() {
  using namespace detail;
  join_once([](KernelRegistry& registry) {
    register_linalg_elimination_ops(registry);
    register_linalg_orthogonal_ops(registry);
    register_cpu_linalg(registry);
  });
}
