#pragma once

#include "tenslet/registry.h"

// src/ops defines the ops, in a file for each family. An OpDef has a shape rule, which needs no data, and a gradient
// that is written in public ops. Its public function checks the arguments and calls `apply`. The kernels are in
// src/backends, which nothing here includes.
//
// These are the ops that every program has. Each function adds OpDefs alone; src/backends/families calls them, and adds
// each backend's kernels. They are separate so that a tailored build can leave some out.

namespace tenslet::detail {

void register_view_ops(KernelRegistry& registry);
void register_creation_ops(KernelRegistry& registry);
void register_random_ops(KernelRegistry& registry);
void register_unary_ops(KernelRegistry& registry);
void register_binary_ops(KernelRegistry& registry);
void register_selection_ops(KernelRegistry& registry);
void register_reduction_ops(KernelRegistry& registry);
void register_scan_ops(KernelRegistry& registry);
void register_moving_average_ops(KernelRegistry& registry);
void register_matmul_ops(KernelRegistry& registry);
void register_join_ops(KernelRegistry& registry);
void register_gather_ops(KernelRegistry& registry);
void register_mask_ops(KernelRegistry& registry);
void register_sorting_ops(KernelRegistry& registry);
void register_pad_ops(KernelRegistry& registry);
void register_strided_ops(KernelRegistry& registry);

}  // namespace tenslet::detail
