// The GPU backend joins when one of its devices is first asked for. A tailored build leaves it out.

#include "backends/gpu/cuda/cuda_driver.h"
#include "backends/gpu/opencl/opencl_driver.h"
#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/passes/passes.h"
#include "backends/gpu/runtime/gpu_backend.h"
#include "base/tailoring.h"
#include "tenslet/error.h"

std::string tenslet::detail::add_driver_backends([[maybe_unused]] Target target) {
  if constexpr (is_tailored) {
    return "a tailored build has no GPU backend";
  } else {
    try {
      for (auto& driver : target == Target::cuda ? gpu::cuda_drivers() : gpu::opencl_drivers()) {
        auto backend =
            std::make_unique<gpu::GpuBackend>(std::move(driver), gpu::Hooks{gpu::register_kernels, gpu::lower});
        add_backend(target, *backend.release());
      }
      return {};
    } catch (const DeviceError& error) {
      return error.what();
    }
  }
}
