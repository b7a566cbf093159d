#pragma once

#include <array>
#include <cstdint>

#include "backends/gpu/runtime/gpu_backend.h"

// Convolutions on tensor cores, through cuDNN.

namespace tenslet::detail::gpu::cuda {

/// Which of the three tensors of `y = conv(x, w)` is made from the other two, or from their gradients.
enum class DnnResult : std::uint8_t { x, w, y };

/// A convolution whose tensors are dense and channels-last, and start at multiples of 16 bytes.
struct DnnConvolution {
  DnnResult result = DnnResult::y;
  /// A float of 16 bits, or float32, which is then rounded to TF32.
  DType dtype = DType::float32;
  /// The spatial axes, 2 or 3.
  std::int64_t rank = 2;
  /// In the order of DnnResult.
  std::array<std::array<std::int64_t, 5>, 3> shapes = {};
  std::array<std::int64_t, 3> strides = {};
  std::array<std::int64_t, 3> dilations = {};
  /// At both ends.
  std::array<std::int64_t, 3> paddings = {};

  auto operator<=>(const DnnConvolution&) const = default;
};

/// Whether the GPU is CUDA's, and cuDNN is installed and not switched off.
bool has_dnn(const GpuBackend& gpu);

/// Whether cuDNN, for which `has_dnn` holds, has an algorithm that uses tensor cores, sums the plain products in
/// float32, and repeats bit for bit.
bool dnn_takes(GpuBackend& gpu, const DnnConvolution& convolution);

/// Queues the convolution on tensors in the order of DnnResult. Returns false, with nothing queued, if cuDNN does not
/// take it.
bool convolve_with_dnn(GpuBackend& gpu, const DnnConvolution& convolution, const std::array<DeviceAddress, 3>& tensors);

}  // namespace tenslet::detail::gpu::cuda
