#pragma once

#include <vector>

#include "io/source.h"
#include "onnx/format/source.h"
#include "onnx/paddle/program.h"

namespace tenslet::detail::paddle {

/// The program's weights. The file names none of them, so each is checked against the type that the program declares.
std::vector<onnx::Initializer> read_parameters(const ProgramDesc& program, Source& source);

}  // namespace tenslet::detail::paddle
