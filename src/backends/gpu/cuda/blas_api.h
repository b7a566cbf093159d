#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/gpu/cuda/api.h"

// The parts of cuBLASLt that we call, declared as in api.h.

namespace tenslet::detail::gpu::cuda {

/// cublasLtMatmulAlgo_t.
struct BlasAlgorithm {
  std::array<std::uint64_t, 8> opaque = {};
};

/// cublasLtMatmulHeuristicResult_t.
struct BlasChoice {
  BlasAlgorithm algorithm;
  std::size_t workspace_bytes = 0;
  Status status = 0;
  float waves = 0;
  std::array<int, 4> reserved = {};
};

// clang-format off
#define TENSLET_BLAS_FUNCTIONS(F)                                                                                      \
  F(cublasLtCreate, Handle*)                                                                                           \
  F(cublasLtMatmulDescCreate, Handle*, int, int)                                                                       \
  F(cublasLtMatmulDescSetAttribute, Handle, int, const void*, std::size_t)                                             \
  F(cublasLtMatmulDescDestroy, Handle)                                                                                 \
  F(cublasLtMatrixLayoutCreate, Handle*, int, std::uint64_t, std::uint64_t, std::int64_t)                              \
  F(cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, std::size_t)                                           \
  F(cublasLtMatrixLayoutDestroy, Handle)                                                                               \
  F(cublasLtMatmulPreferenceCreate, Handle*)                                                                           \
  F(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, std::size_t)                                       \
  F(cublasLtMatmulPreferenceDestroy, Handle)                                                                           \
  F(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, BlasChoice*, int*)    \
  F(cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*,   \
    Handle, void*, Handle, const BlasAlgorithm*, void*, std::size_t, Handle)

#define TENSLET_BLAS_CONSTANTS(C)                                                                                      \
  C(blas_not_supported, CUBLAS_STATUS_NOT_SUPPORTED, 15)                                                               \
  C(blas_float32, CUDA_R_32F, 0)                                                                                       \
  C(blas_float64, CUDA_R_64F, 1)                                                                                       \
  C(blas_float16, CUDA_R_16F, 2)                                                                                       \
  C(blas_bfloat16, CUDA_R_16BF, 14)                                                                                    \
  C(blas_sums_in_float32, CUBLAS_COMPUTE_32F, 68)                                                                      \
  C(blas_sums_in_float64, CUBLAS_COMPUTE_64F, 70)                                                                      \
  C(blas_sums_of_tf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                               \
  C(blas_as_stored, CUBLAS_OP_N, 0)                                                                                    \
  C(blas_transposed, CUBLAS_OP_T, 1)                                                                                   \
  C(blas_operation_a, CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                                  \
  C(blas_operation_b, CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                                  \
  C(blas_epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                                                                   \
  C(blas_bias_address, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                                                           \
  C(blas_adds_bias, CUBLASLT_EPILOGUE_BIAS, 4)                                                                         \
  C(blas_batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                                           \
  C(blas_batch_step, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                                                   \
  C(blas_workspace_limit, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                                 \
  C(blas_reductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                                                    \
  C(blas_reduces_unrounded, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                                 \
  C(blas_alignment_a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                                   \
  C(blas_alignment_b, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                                   \
  C(blas_alignment_c, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                                   \
  C(blas_alignment_d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)
// clang-format on

TENSLET_BLAS_CONSTANTS(TENSLET_CUDA_CONSTANT)

struct BlasApi {
  TENSLET_BLAS_FUNCTIONS(TENSLET_CUDA_MEMBER)
};

}  // namespace tenslet::detail::gpu::cuda
