#pragma once

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// `c = a * b` over the last two axes, whose inner extent is not 0; the others broadcast. `c` is row-major and real,
/// and the operands are converted as they are read.
void multiply_real(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context);

/// The same for a complex `c`.
void multiply_complex(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context);

}  // namespace tenslet::detail
