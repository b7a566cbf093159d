#pragma once

#include <vector>

#include "onnx/source.h"

// Copies of a source model with its nodes in the order that ONNX asks for. They share its tensors.

namespace tenslet::detail::onnx {

/// The model with each node after those that it reads, in every graph and function. Nodes move only where they must.
SourceModel sorted(const SourceModel& model);

/// The part of the model that computes these values of its main graph. It keeps every input that has no initializer.
SourceModel extracted(const SourceModel& model, std::vector<Declaration> outputs);

}  // namespace tenslet::detail::onnx
