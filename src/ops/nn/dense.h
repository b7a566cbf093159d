#pragma once

#include <string_view>

#include "tenslet/registry.h"

namespace tenslet::detail {

/// Adds the ops behind dense.h and losses.h, and their kernels, to the global registry, once.
void register_dense();

void register_dense_ops(KernelRegistry& registry);
void register_loss_ops(KernelRegistry& registry);

/// Indices into an axis of this extent, checked by `checked_not_negative`. The gather that takes them checks the rest.
Tensor checked_positions(std::string_view op, const Tensor& indices, std::int64_t extent);

}  // namespace tenslet::detail
