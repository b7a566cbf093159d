// The ops and kernels of linalg. Nothing in the core refers to this file, so only a program that uses them links them.

#include "tenslet/linalg.h"

#include <string>

#include "backends/cpu/linalg/linalg_kernels.h"
#include "base/immortal.h"
#include "ops/linalg/matrices.h"
#include "tenslet/registry.h"

namespace tenslet {

void linalg::register_ops() {
  detail::once([] {
    KernelRegistry& registry = KernelRegistry::global();
    detail::register_linalg_elimination_ops(registry);
    detail::register_linalg_orthogonal_ops(registry);
    detail::KernelList list;
    detail::list_linalg_elimination(list);
    detail::list_linalg_orthogonal(list);
    for (const detail::KernelEntry& entry : list) {
      registry.add({.op = std::string(entry.op),
                    .dtype = entry.dtype,
                    .alias = "reference",
                    .function = entry.function,
                    .converts_inputs = true});
    }
  });
}

}  // namespace tenslet
