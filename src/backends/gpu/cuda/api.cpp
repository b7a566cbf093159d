#include "backends/gpu/cuda/api.h"

#include "base/fail.h"
#include "base/immortal.h"
#include "base/platform/shared_library.h"

namespace tenslet::detail::gpu::cuda {
namespace {

[[noreturn]] void fail_with(const DriverApi& api, Status status, const char* action) {
  const char* words = nullptr;
  api.cuGetErrorString(status, &words);
  fail<DeviceError>("cuda: {} failed with error {}, {}", action, status, words != nullptr ? words : "which is unknown");
}

}  // namespace

const DriverApi& driver_api() {
  return immortal([] {
    const std::optional<SharedLibrary> library = SharedLibrary::open("libcuda.so.1");
    if (!library) fail<DeviceError>("NVIDIA's driver, libcuda.so.1, is not installed");
    DriverApi api;
    TENSLET_CUDA_FUNCTIONS(TENSLET_CUDA_FIND)
    if (const Status status = api.cuInit(0); status != 0) fail_with(api, status, "starting the driver");
    api.cuDriverGetVersion(&api.version);
    return api;
  });
}

void check(Status status, const char* action) {
  if (status != 0) fail_with(driver_api(), status, action);
}

}  // namespace tenslet::detail::gpu::cuda
