#pragma once

#include <initializer_list>
#include <string>

#include "backends/cpu/kernel_list.h"
#include "tenslet/registry.h"

namespace tenslet::detail {

/// Adds the kernels that some families list, under one alias.
void register_kernels(KernelRegistry& registry, const std::string& alias, bool converts_inputs,
                      std::initializer_list<void (*)(KernelList&)> families);

}  // namespace tenslet::detail
