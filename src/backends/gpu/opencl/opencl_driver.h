#pragma once

#include "backends/gpu/runtime/driver.h"

namespace tenslet::detail::gpu {

/// A driver for each OpenCL device of every platform, the GPUs first. Throws DeviceError if there is none.
Drivers opencl_drivers();

}  // namespace tenslet::detail::gpu
