#pragma once

#include <string_view>

#include "onnx/format/source.h"
#include "tenslet/detail/function_ref.h"

namespace tenslet::detail {

/// Replaces each tensor of a model. Its subgraphs are copied, since other models may share them.
void replace_tensors(onnx::SourceModel& model, FunctionRef<Tensor(const Tensor&)> replacement);

/// The model with its constants on a device, but for single numbers and those that only compute shapes.
onnx::SourceModel with_constants_on(Device device, onnx::SourceModel model, std::string_view origin);

}  // namespace tenslet::detail
