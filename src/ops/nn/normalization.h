#pragma once

#include "tenslet/registry.h"

namespace tenslet::detail {

/// Adds the ops and the kernels of the normalisations and of attention to the registry, once.
void register_normalization();

/// Only `register_normalization` calls these, so that a program that uses neither family links neither.
void register_normalization_ops(KernelRegistry& registry);
void register_attention_ops(KernelRegistry& registry);

}  // namespace tenslet::detail
