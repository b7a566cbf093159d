// The CPU's kernels for the ops that every program has.

#include <string>

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"
#include "tenslet/registry.h"

namespace tenslet {

void detail::register_kernels(KernelRegistry& registry, const std::string& alias, bool converts_inputs,
                              std::initializer_list<void (*)(KernelList&)> families) {
  KernelList list;
  for (const auto family : families) {
    if (family != nullptr) family(list);
  }
  for (const KernelEntry& entry : list) {
    // Elementwise kernels list just the dtypes that they were compiled for.
    if (!keeps_op(entry.op) || !(keeps_dtype(entry.dtype) || registry.op(entry.op).flags.elementwise)) continue;
    registry.add({.op = std::string(entry.op),
                  .dtype = entry.dtype,
                  .alias = alias,
                  .function = entry.function,
                  .data = entry.data,
                  .converts_inputs = converts_inputs});
  }
}

void detail::register_cpu_builtin(KernelRegistry& registry) {
  register_kernels(registry, "reference", true, {unless_tailored(list_reference_elementwise)});
  register_kernels(
      registry, "reference", false,
      {unless_tailored(list_reference_reductions), if_kept({"matmul"}, list_reference_matmul),
       unless_tailored(list_reference_movement), unless_tailored(list_reference_indexing),
       unless_tailored(list_reference_sorting), if_kept({"shape", "permutation"}, list_reference_generators)});
  register_kernels(
      registry, "simd", true,
      {list_simd_copy, if_kept({"concat", "pad"}, list_simd_assembly), list_simd_elementwise,
       if_kept({"sum", "prod", "mean", "var", "std", "vector_norm", "max", "min", "argmax", "argmin", "any", "all"},
               list_simd_reductions),
       if_kept({"cumulative_sum", "cumulative_prod", "softmax", "log_softmax"}, list_simd_scans),
       if_kept({"matmul"}, list_simd_matmul), if_kept({"gather", "scatter", "scatter_add"}, list_simd_gather),
       if_kept({"nonzero", "masked_select"}, list_simd_mask), if_kept({"scatter_strided"}, list_simd_scatter),
       if_kept({"sort", "argsort", "top_k"}, list_simd_sort), if_kept({"searchsorted"}, list_simd_search),
       if_kept({"arange"}, list_simd_arange), if_kept({"uniform", "normal", "integers"}, list_simd_random)});
}

}  // namespace tenslet
