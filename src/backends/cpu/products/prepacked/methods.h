#pragma once

#include "tenslet/kernel_call.h"

// The ways to run "packed_matmul" and "packed_conv".

namespace tenslet::detail {

void packed_matmul(const KernelCall& call);

/// Takes the packed weight apart from the call's own, which may be for another method.
void direct_conv(const KernelCall& call, const RawTensor& packed);

void winograd_conv(const KernelCall& call);
void transposed_conv(const KernelCall& call);

}  // namespace tenslet::detail
