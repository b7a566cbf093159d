#pragma once

#include "onnx/source.h"

namespace tenslet::detail {

/// Gives a dtype and a rank, which ONNX asks for, to the outputs that lack them, by running the model on zeros. They
/// stay as they are if it takes none of the shapes that are tried, or has a Loop, which zeros might never end.
void complete_output_types(onnx::SourceModel& model);

}  // namespace tenslet::detail
