#pragma once

#include "onnx/format/source.h"

namespace tenslet::detail {

/// Gives a dtype and a rank, which ONNX asks for, to the outputs that lack them. A rank that does not follow from the
/// nodes is taken from a run on made-up inputs, and stays unknown if the model takes none of those that are tried.
void complete_output_types(onnx::SourceModel& model);

}  // namespace tenslet::detail
