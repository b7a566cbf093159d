#include "backends/gpu/cuda/nvrtc.h"

#include <array>
#include <memory>

#include "backends/gpu/cuda/libraries.h"
#include "base/fail.h"

namespace tenslet::detail::gpu::cuda {
namespace {

/// As on the CPU, a product and a sum are fused only where the code says so.
constexpr const char* no_contraction = "--fmad=false";

}  // namespace

Nvrtc::Nvrtc(int driver_version) {
  const std::optional<SharedLibrary> library = open_library(versioned_names("nvrtc", driver_version));
  if (!library) {
    fail<DeviceError>(
        "cuda: NVRTC 12 or 13 is needed, no newer than the driver's CUDA {}; pip install \"tenslet[cuda]\"",
        driver_version / 1000);
  }
  Api& api = api_;
  TENSLET_NVRTC_FUNCTIONS(TENSLET_CUDA_FIND)
}

std::string Nvrtc::identity() const {
  int major = 0;
  int minor = 0;
  api_.nvrtcVersion(&major, &minor);
  return text("NVRTC {}.{} {}", major, minor, no_contraction);
}

std::string Nvrtc::compile(const std::string& source, const std::string& name, int architecture) const {
  Handle program = nullptr;
  if (const Status status = api_.nvrtcCreateProgram(&program, source.c_str(), name.c_str(), 0, nullptr, nullptr))
    fail<DeviceError>("cuda: NVRTC failed with error {}", status);
  const std::unique_ptr<Handle, Status (*)(Handle*)> owner(&program, api_.nvrtcDestroyProgram);

  const std::string target = text("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), no_contraction, "--disable-warnings"};
  const Status status = api_.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  std::size_t size = 0;
  (status == 0 ? api_.nvrtcGetCUBINSize : api_.nvrtcGetProgramLogSize)(program, &size);
  std::string result(size, '\0');
  (status == 0 ? api_.nvrtcGetCUBIN : api_.nvrtcGetProgramLog)(program, result.data());
  if (status != 0) fail<DeviceError>("cuda: the kernel {} did not compile: {}", name, result.c_str());
  return result;
}

}  // namespace tenslet::detail::gpu::cuda
