#pragma once

#include <string_view>

#include "io/file_system.h"

namespace tenslet::detail {

/// Returns the path itself, unless it is a folder: then the folder's Paddle program, or else its ONNX file. Throws
/// IoError, prefixed with `op`, if there is none, or more than one.
Path model_file(std::string_view op, const Path& path);

}  // namespace tenslet::detail
