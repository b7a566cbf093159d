#pragma once

#include "tenslet/nn/module.h"

// Loading a state dict, for the modules of both languages. `own` is the module's tensors by key, and `given` what is to
// be copied into them. tenslet/nn/module.h has the contract.

namespace tenslet::detail {

nn::IncompatibleKeys check_state(const TensorDict& own, const TensorDict& given, bool strict);
nn::IncompatibleKeys load_state(const TensorDict& own, const TensorDict& given, bool strict);

/// `given`, with a copy of each tensor that lies in the memory of `own`, as when two layers swap weights.
TensorDict without_aliases(const TensorDict& own, const TensorDict& given);

}  // namespace tenslet::detail
