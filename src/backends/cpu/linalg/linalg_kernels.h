#pragma once

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/linalg/matrix.h"

// Dense decompositions and solvers, over batches of matrices with any strides (batch.h). Each matrix is copied to
// double precision, scaled by a power of two against overflow and underflow, decomposed, and rounded once as it is
// stored. A matrix with an element that is not finite gives NaN throughout its results.
//
// Eigen does LU, Cholesky and the Householder reductions (factorizations.h), with Tenslet's GEMM in place of BLAS
// (eigen.h, products.h). The QR iteration that finishes eigh and svd is Tenslet's own (qr_iteration.h).

namespace tenslet::detail {

/// inv, solve, det, slogdet and cholesky.
void list_linalg_elimination(KernelList& list);
/// qr, eigh, eigvalsh, svd, svdvals and pinv.
void list_linalg_orthogonal(KernelList& list);

inline void add_linalg_kernels(KernelList& list, std::string_view op, KernelFunction for_real,
                               KernelFunction for_complex) {
  for (const DType dtype : {DType::float32, DType::float64}) list.push_back({op, dtype, for_real});
  for (const DType dtype : {DType::complex64, DType::complex128}) list.push_back({op, dtype, for_complex});
}

}  // namespace tenslet::detail
