#pragma once

#include <cstddef>
#include <cstdint>

// The parts of CUDA's driver API and of NVRTC that we call. NVIDIA's headers come only with its toolkit or in wheels of
// hundreds of megabytes, and building needs neither, so they are declared here. Wherever the headers are installed,
// tests/backends/gpu/declarations_test.cpp checks every signature and constant against them.

namespace tenslet::detail::gpu::cuda {

/// CUresult, nvrtcResult and the like; 0 is success.
using Status = int;
/// Any of the opaque pointers: a context, a stream, an event, a module, a function or a program.
using Handle = void*;
using Address = unsigned long long;

// clang-format off
#define TENSLET_CUDA_FUNCTIONS(F)                                                                                      \
  F(cuInit, unsigned)                                                                                                  \
  F(cuDriverGetVersion, int*)                                                                                          \
  F(cuGetErrorString, Status, const char**)                                                                            \
  F(cuDeviceGetCount, int*)                                                                                            \
  F(cuDeviceGet, int*, int)                                                                                            \
  F(cuDeviceGetName, char*, int, int)                                                                                  \
  F(cuDeviceGetAttribute, int*, int, int)                                                                              \
  F(cuDevicePrimaryCtxRetain, Handle*, int)                                                                            \
  F(cuCtxGetCurrent, Handle*)                                                                                          \
  F(cuCtxSetCurrent, Handle)                                                                                           \
  F(cuCtxSynchronize, void)                                                                                            \
  F(cuStreamCreate, Handle*, unsigned)                                                                                 \
  F(cuStreamSynchronize, Handle)                                                                                       \
  F(cuStreamBeginCapture_v2, Handle, int)                                                                              \
  F(cuStreamEndCapture, Handle, Handle*)                                                                               \
  F(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                                                  \
  F(cuGraphLaunch, Handle, Handle)                                                                                     \
  F(cuGraphExecDestroy, Handle)                                                                                        \
  F(cuGraphDestroy, Handle)                                                                                            \
  F(cuStreamWaitEvent, Handle, Handle, unsigned)                                                                       \
  F(cuEventDestroy_v2, Handle)                                                                                         \
  F(cuEventCreate, Handle*, unsigned)                                                                                  \
  F(cuEventRecord, Handle, Handle)                                                                                     \
  F(cuEventSynchronize, Handle)                                                                                        \
  F(cuMemAlloc_v2, Address*, std::size_t)                                                                              \
  F(cuMemFree_v2, Address)                                                                                             \
  F(cuMemHostAlloc, void**, std::size_t, unsigned)                                                                     \
  F(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, Handle)                                                   \
  F(cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, Handle)                                                         \
  F(cuModuleLoadData, Handle*, const void*)                                                                            \
  F(cuModuleGetFunction, Handle*, Handle, const char*)                                                                 \
  F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**)

#define TENSLET_NVRTC_FUNCTIONS(F)                                                                                     \
  F(nvrtcVersion, int*, int*)                                                                                          \
  F(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, const char* const*)                \
  F(nvrtcDestroyProgram, Handle*)                                                                                      \
  F(nvrtcCompileProgram, Handle, int, const char* const*)                                                              \
  F(nvrtcGetProgramLogSize, Handle, std::size_t*)                                                                      \
  F(nvrtcGetProgramLog, Handle, char*)                                                                                 \
  F(nvrtcGetCUBINSize, Handle, std::size_t*)                                                                           \
  F(nvrtcGetCUBIN, Handle, char*)

// Our name, NVIDIA's, and the value.
#define TENSLET_CUDA_CONSTANTS(C)                                                                                      \
  C(out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                        \
  C(multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
  C(capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                \
  C(capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                \
  C(relaxed_capture, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                                \
  C(non_blocking_stream, CU_STREAM_NON_BLOCKING, 1)                                                                    \
  C(event_without_timing, CU_EVENT_DISABLE_TIMING, 2)
// clang-format on

/// For a table above: a member for each function, a constant for each value, and a statement that fills such a member
/// of `api` from `library`.
#define TENSLET_CUDA_MEMBER(name, ...) Status (*name)(__VA_ARGS__) = nullptr;
#define TENSLET_CUDA_CONSTANT(name, theirs, value) inline constexpr int name = value;
#define TENSLET_CUDA_FIND(name, ...) \
  if (!library->find(#name, api.name)) fail<DeviceError>("NVIDIA's libraries are too old to have " #name);

TENSLET_CUDA_CONSTANTS(TENSLET_CUDA_CONSTANT)

struct DriverApi {
  TENSLET_CUDA_FUNCTIONS(TENSLET_CUDA_MEMBER)
  /// As 1000 * major + 10 * minor.
  int version = 0;
};

/// Opens and initialises the driver. Throws DeviceError if that fails.
const DriverApi& driver_api();

/// Throws a DeviceError with the driver's words, unless the status is success.
void check(Status status, const char* action);

}  // namespace tenslet::detail::gpu::cuda
