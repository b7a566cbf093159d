#pragma once

#include <string_view>

#include "io/file_system.h"
#include "onnx/format/source.h"
#include "tenslet/model.h"

namespace tenslet::detail {

/// The graph in an ONNX or Paddle file, whether or not Tenslet can run it. An error starts with `caller`.
onnx::SourceModel read_model(std::string_view caller, const Path& path, const ModelOptions& options);

}  // namespace tenslet::detail
