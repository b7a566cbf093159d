#pragma once

#include <initializer_list>

#include "base/immortal.h"
#include "core/backend.h"
#include "ops/known_ops.h"
#include "tenslet/registry.h"

// This folder ties ops to kernels, and is the only one that knows both src/ops and the backends. A family is a group of
// ops, such as convolution. Its ops declare one function, such as `register_convolution()`, and call it before they
// run. That function is defined here: it adds the family's OpDefs and each backend's kernels to the registry.
//
// Each family has a file of its own, and nothing else refers to its kernels, so the linker drops the families that a
// program never calls.

namespace tenslet::detail {

/// Runs a lambda that adds a family to the global registry, once. Backends that joined at run time are then asked for
/// their kernels of the new ops.
template <class Add>
void join_once(Add add) {
  once([&] {
    add(KernelRegistry::global());
    offer_new_ops();
  });
}

/// Points KnownOps at the definitions that their family has just added.
inline void identify(const KernelRegistry& registry, std::initializer_list<KnownOp*> ops) {
  for (KnownOp* const op : ops) op->definition = &registry.op(op->name);
}

}  // namespace tenslet::detail
