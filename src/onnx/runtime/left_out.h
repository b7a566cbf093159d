#pragma once

#include <string_view>

#include "onnx/format/source.h"

namespace tenslet::detail::onnx {

/// Throws FormatError, with their names, if the model has operators or types that this tailored build leaves out.
void refuse_left_out(const SourceModel& model, std::string_view origin);

}  // namespace tenslet::detail::onnx
