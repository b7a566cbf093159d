#pragma once

#include "tenslet/registry.h"

// The ops that every program has. Each function adds OpDefs alone; src/backends/families calls them, and adds each
// backend's kernels. They are separate so that a tailored build can leave some out.

namespace tenslet::detail {

void register_view_ops(KernelRegistry& registry);
void register_creation_ops(KernelRegistry& registry);
void register_random_ops(KernelRegistry& registry);
void register_unary_ops(KernelRegistry& registry);
void register_binary_ops(KernelRegistry& registry);
void register_selection_ops(KernelRegistry& registry);
void register_reduction_ops(KernelRegistry& registry);
void register_scan_ops(KernelRegistry& registry);
void register_matmul_ops(KernelRegistry& registry);
void register_join_ops(KernelRegistry& registry);
void register_gather_ops(KernelRegistry& registry);
void register_mask_ops(KernelRegistry& registry);
void register_sorting_ops(KernelRegistry& registry);
void register_pad_ops(KernelRegistry& registry);
void register_strided_ops(KernelRegistry& registry);

}  // namespace tenslet::detail
