#pragma once

#include "onnx/format/source.h"

namespace tenslet::detail::exporting {

/// Drops the nodes and initializers that no output needs, shares equal lists of integers, and drops each Identity that
/// only names an output.
void prune(onnx::Graph& graph);

}  // namespace tenslet::detail::exporting
