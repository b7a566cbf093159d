#pragma once

#include "backends/gpu/runtime/gpu_backend.h"
#include "backends/gpu/runtime/product.h"

// Matrix products through cuBLASLt.

namespace tenslet::detail::gpu::cuda {

/// Whether the GPU is CUDA's, the dtype is a real float, and cuBLASLt is installed and not switched off.
bool has_blas(const GpuBackend& gpu, DType dtype);

/// Queues the product, for which `has_blas` holds. Returns false, with nothing queued, if the library does not take
/// its layout.
bool multiply_with_blas(GpuBackend& gpu, const Product& product);

}  // namespace tenslet::detail::gpu::cuda
