#pragma once

#include "tenslet/registry.h"

namespace tenslet::detail {

/// Only `fft::register_ops` calls this, so that a program with no transform links none of them.
void register_fft_ops(KernelRegistry& registry);

}  // namespace tenslet::detail
