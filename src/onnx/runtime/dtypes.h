#pragma once

#include <span>
#include <vector>

#include "onnx/runtime/program.h"

namespace tenslet::detail::onnx {

/// Fills in the `output_dtypes` of a scheduled main graph and of its subgraphs. It refuses no node: one that is unsound
/// fails when it runs.
void infer_dtypes(ProgramBlock& main, const std::vector<Tensor>& constants, std::span<const Program::Input> inputs);

}  // namespace tenslet::detail::onnx
