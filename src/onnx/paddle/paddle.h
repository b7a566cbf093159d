#pragma once

#include <string_view>

#include "io/source.h"
#include "onnx/format/source.h"

// onnx/paddle/ imports Paddle inference models: a program in a .pdmodel file, and its weights in a .pdiparams file.
// It translates each operation into standard ONNX nodes, so the result runs, trains and saves as an ONNX model does.

namespace tenslet::detail::paddle {

/// Whether the bytes start as a ProgramDesc does, which no ONNX file does. Throws FormatError for the JSON programs of
/// Paddle 3.
bool is_program(const Source& source);

/// The model as standard ONNX nodes. If it has operators or attributes that cannot be translated, `unsupported` lists
/// them all, and the graph is empty. Throws FormatError if a file is damaged, or the two do not belong together.
onnx::SourceModel read_paddle(Source& program, Source& parameters);

}  // namespace tenslet::detail::paddle
