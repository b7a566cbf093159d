#pragma once

#include "tenslet/kernel_call.h"

// The general matrix product (GEMM), for "matmul", "linear" and the decompositions. It takes batches of matrices with
// any strides and any numeric dtype, and writes a row-major result. matmul.cpp does the cache blocking, packing and
// threading, matmul_microkernels.cpp the register tiles, and complex_product.cpp reduces a complex product to a real
// one. BLAS is not used, since it takes neither negative strides nor 16-bit floats.

namespace tenslet::detail {

/// `c = a * b` over the last two axes, whose inner extent is not 0; the others broadcast. `c` is row-major and real,
/// and the operands are converted as they are read.
void multiply_real(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context);

/// The same for a complex `c`.
void multiply_complex(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context);

}  // namespace tenslet::detail
