// The one place that names the core's ops and kernels.

#include <string>

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"
#include "core/copy.h"
#include "ops/families.h"
#include "tenslet/registry.h"

namespace tenslet {
namespace {

using namespace detail;

void register_ops(KernelRegistry& registry) {
  registry.add(copy_op);
  for (const auto add :
       {register_view_ops, register_strided_ops, register_creation_ops,
        if_kept({"uniform", "normal", "integers", "permutation"}, register_random_ops), register_unary_ops,
        register_binary_ops, register_selection_ops, register_reduction_ops,
        if_kept({"cumulative_sum", "cumulative_prod", "softmax", "log_softmax"}, register_scan_ops),
        register_matmul_ops, register_join_ops, if_kept({"gather", "scatter", "scatter_add"}, register_gather_ops),
        if_kept({"nonzero", "masked_select"}, register_mask_ops), if_kept({"pad"}, register_pad_ops),
        if_kept({"sort", "argsort", "top_k", "searchsorted"}, register_sorting_ops)}) {
    if (add != nullptr) add(registry);
  }
}

}  // namespace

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

KernelRegistry& KernelRegistry::global() {
  struct Builtin {
    Builtin() {
      register_ops(registry);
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

    KernelRegistry registry;
  };
  return immortal([] { return Builtin(); }).registry;
}

}  // namespace tenslet
