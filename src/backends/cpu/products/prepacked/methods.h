#pragma once

#include "tenslet/kernel_call.h"

// The ways to run "packed_matmul" and "packed_conv".

namespace tenslet::detail {

void packed_matmul(const KernelCall& call);

/// `packed` is passed separately because Winograd's fallback supplies another weight than the call's own.
void direct_conv(const KernelCall& call, const RawTensor& packed);

void winograd_conv(const KernelCall& call);
void transposed_conv(const KernelCall& call);

}  // namespace tenslet::detail
