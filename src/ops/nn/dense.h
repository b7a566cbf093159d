#pragma once

#include <string_view>

#include "tenslet/registry.h"

namespace tenslet::detail {

/// Adds the ops behind dense.h and losses.h, and their kernels, to the global registry, once.
void register_dense();

void register_dense_ops(KernelRegistry& registry);
void register_loss_ops(KernelRegistry& registry);

/// Throws unless a tensor holds integers of which none is negative: here those do not count from the end.
void check_not_negative(std::string_view op, const Tensor& indices, std::int64_t extent);

}  // namespace tenslet::detail
