#pragma once

#include <string>

#include "backends/gpu/cuda/api.h"

namespace tenslet::detail::gpu::cuda {

/// NVIDIA's run-time compiler, which needs no GPU.
class Nvrtc {
 public:
  /// Opens the newest that a driver of that version can use. Throws DeviceError if there is none.
  explicit Nvrtc(int driver_version);

  /// Its version and our options.
  std::string identity() const;
  /// The machine code for a compute capability such as 90. Throws DeviceError with the compiler's messages.
  std::string compile(const std::string& source, const std::string& name, int architecture) const;

 private:
  struct Api {
    TENSLET_NVRTC_FUNCTIONS(TENSLET_CUDA_MEMBER)
  };

  Api api_;
};

}  // namespace tenslet::detail::gpu::cuda
