#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "tenslet/kernel_call.h"

// How the CPU kernels present themselves. They know nothing of the registry, which src/registration fills from here.

namespace tenslet::detail {

struct KernelEntry {
  std::string_view op;
  DType dtype;
  KernelFunction function;
  const void* data = nullptr;
};

using KernelList = std::vector<KernelEntry>;

inline constexpr std::span<const DType> numeric_dtypes = std::span(all_dtypes).subspan(1);
inline constexpr std::span<const DType> integer_dtypes = std::span(all_dtypes).subspan(1, 8);
inline constexpr std::span<const DType> floating_dtypes = std::span(all_dtypes).subspan(9, 4);
inline constexpr std::span<const DType> inexact_dtypes = std::span(all_dtypes).subspan(9);
inline constexpr std::span<const DType> real_dtypes = std::span(all_dtypes).first(13);

inline void add_kernels(KernelList& list, std::string_view op, std::span<const DType> dtypes, KernelFunction function,
                        const void* data = nullptr) {
  for (const DType dtype : dtypes) list.push_back({op, dtype, function, data});
}

// Plain loops, which are the oracle in tests. Their inputs come promoted.

void list_reference_elementwise(KernelList& list);
void list_reference_reductions(KernelList& list);
void list_reference_matmul(KernelList& list);
void list_reference_movement(KernelList& list);
void list_reference_indexing(KernelList& list);
void list_reference_sorting(KernelList& list);
void list_reference_generators(KernelList& list);

// The tuned kernels. They convert their inputs as they read them.

void list_simd_copy(KernelList& list);
void list_simd_assembly(KernelList& list);
void list_simd_elementwise(KernelList& list);
void list_simd_reductions(KernelList& list);
void list_simd_scans(KernelList& list);
void list_simd_matmul(KernelList& list);
void list_simd_gather(KernelList& list);
void list_simd_mask(KernelList& list);
void list_simd_scatter(KernelList& list);
void list_simd_sort(KernelList& list);
void list_simd_search(KernelList& list);
void list_simd_arange(KernelList& list);
void list_simd_random(KernelList& list);

}  // namespace tenslet::detail
