#pragma once

#include "layout/packed_weight.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The kernel of "pack_weight".
void pack_weight(const KernelCall& call);

/// Turns a weight that was packed for Winograd's method into one for the direct method, to within rounding.
void restore_taps(float* to, const RawTensor& packed, const WinogradForm& form);

}  // namespace tenslet::detail
