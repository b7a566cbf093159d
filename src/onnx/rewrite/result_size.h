#pragma once

#include "onnx/operators/operator.h"

namespace tenslet::detail::rewrite {

/// About how many elements a node would compute from its inputs, found without running it. It is infinite where only a
/// run would tell, and may be 0 where the result can be no larger than the inputs.
double expected_size(const onnx::NodeCall& node);

}  // namespace tenslet::detail::rewrite
