// Our declarations of NVIDIA's interfaces, against NVIDIA's headers. The checks are made at compile time, and CMake
// leaves this file out where the headers are not installed.

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>
#if __has_include(<cudnn_graph.h>)
#include <cudnn_graph.h>
#endif

#include <cstddef>
#include <type_traits>

#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/blas_api.h"
#include "backends/gpu/cuda/dnn_api.h"

namespace tenslet::detail::gpu::cuda {
namespace {

template <class T>
constexpr bool is_whole = std::is_integral_v<T> || std::is_enum_v<T>;

/// Whether values of the two types are passed and stored alike. A `void*` stands for any pointer.
template <class Ours, class Theirs>
constexpr bool is_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Pointee = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Pointee>) {
      return true;
    } else {
      return is_alike<Pointee, std::remove_pointer_t<Theirs>>();
    }
  } else if constexpr (std::is_void_v<Theirs>) {
    return false;
  } else {
    return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs) && is_whole<Ours> == is_whole<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs> &&
           std::is_class_v<Ours> == std::is_class_v<Theirs>;
  }
}

template <class Ours, class Theirs>
constexpr bool is_called_alike = false;

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool is_called_alike<OurResult(Ours...), TheirResult(Theirs...)> =
    (is_alike<OurResult, TheirResult>() && ... && is_alike<Ours, Theirs>());

static_assert(!is_called_alike<int(int), int(int, int)> && !is_called_alike<int(int), int(std::size_t)> &&
              !is_called_alike<int(int), int(float)> && !is_called_alike<int(int*), int(std::size_t*)> &&
              !is_called_alike<int(Handle), int(std::size_t)> && !is_called_alike<int(Handle*), int(void*)>);

#define CHECK_FUNCTION(name, ...) static_assert(is_called_alike<Status(__VA_ARGS__), decltype(::name)>, #name);
#define CHECK_CONSTANT(name, theirs, value) static_assert(name == static_cast<int>(theirs), #theirs);

TENSLET_CUDA_FUNCTIONS(CHECK_FUNCTION)
TENSLET_NVRTC_FUNCTIONS(CHECK_FUNCTION)
TENSLET_CUDA_CONSTANTS(CHECK_CONSTANT)

TENSLET_BLAS_FUNCTIONS(CHECK_FUNCTION)
TENSLET_BLAS_CONSTANTS(CHECK_CONSTANT)
static_assert(is_alike<BlasAlgorithm, cublasLtMatmulAlgo_t>());
static_assert(is_alike<BlasChoice, cublasLtMatmulHeuristicResult_t>());
static_assert(offsetof(BlasChoice, workspace_bytes) == offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(BlasChoice, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));

#ifdef CUDNN_VERSION
TENSLET_DNN_FUNCTIONS(CHECK_FUNCTION)
TENSLET_DNN_CONSTANTS(CHECK_CONSTANT)
#endif

}  // namespace
}  // namespace tenslet::detail::gpu::cuda
