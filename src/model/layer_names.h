#pragma once

#include <vector>

#include "model/weights.h"

namespace tenslet::detail {

/// Fills in each weight's `layer_names`: the names of the nodes that use it, and of the modules that they were exported
/// from. Exporters rename the weights that they transpose or fold, but keep these.
void name_layers(const onnx::Program& program, std::vector<Weight>& weights);

}  // namespace tenslet::detail
