#pragma once

#include "tenslet/op.h"
#include "tenslet/registry.h"

namespace tenslet::detail {

/// optim_attributes.h describes these.
extern const OpDef sgd_step_op;
extern const OpDef adam_step_op;
extern const OpDef clip_by_norm_op;

void register_optimizer_step_ops(KernelRegistry& registry);

/// Adds the ops and their kernels to the registry, once. Making an optimizer calls it.
void register_optim();

}  // namespace tenslet::detail
