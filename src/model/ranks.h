#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "onnx/runtime/program.h"

namespace tenslet::detail {

/// The rank of each of a program's outputs, where it follows from the ranks of the inputs without a run.
std::vector<std::optional<std::int64_t>> infer_ranks(const onnx::Program& program);

}  // namespace tenslet::detail
