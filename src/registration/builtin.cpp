// The one place that names the core's ops and kernels.

#include <string>

#include "base/immortal.h"
#include "core/copy.h"
#include "cpu/kernel_list.h"
#include "ops/families.h"
#include "registration/kernels.h"
#include "tenslet/registry.h"

namespace tenslet {
namespace {

using namespace detail;

void register_ops(KernelRegistry& registry) {
  registry.add(copy_op);
  for (const auto add :
       {register_view_ops, register_strided_ops, register_creation_ops, register_random_ops, register_unary_ops,
        register_binary_ops, register_selection_ops, register_reduction_ops, register_scan_ops, register_matmul_ops,
        register_join_ops, register_gather_ops, register_mask_ops, register_pad_ops, register_sorting_ops}) {
    add(registry);
  }
}

}  // namespace

void detail::register_kernels(KernelRegistry& registry, const std::string& alias, bool converts_inputs,
                              std::initializer_list<void (*)(KernelList&)> families) {
  KernelList list;
  for (const auto family : families) family(list);
  for (const KernelEntry& entry : list) {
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
      register_kernels(
          registry, "reference", false,
          {list_reference_elementwise, list_reference_reductions, list_reference_matmul, list_reference_movement,
           list_reference_indexing, list_reference_sorting, list_reference_generators});
      register_kernels(registry, "simd", true,
                       {list_simd_copy, list_simd_assembly, list_simd_elementwise, list_simd_reductions,
                        list_simd_scans, list_simd_matmul, list_simd_gather, list_simd_mask, list_simd_scatter,
                        list_simd_sort, list_simd_search, list_simd_arange, list_simd_random});
    }

    KernelRegistry registry;
  };
  static const Immortal<Builtin> builtin;
  return builtin->registry;
}

}  // namespace tenslet
