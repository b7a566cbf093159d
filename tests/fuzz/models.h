#pragma once

#include "tenslet/detail/function_ref.h"
#include "tenslet/model.h"

namespace tenslet::testing {

/// Loads a model, which may throw FormatError alone, and runs it compiled, node by node and with gradients, which may
/// throw any of Tenslet's errors. A model may ask for any amount of work, so its memory and its steps are capped.
void exercise(detail::FunctionRef<Model()> load);

}  // namespace tenslet::testing
