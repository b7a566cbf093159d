#pragma once

#include <string_view>
#include <vector>

#include "onnx/format/source.h"

// Dependencies between nodes: dead code elimination, topological sorting, and cutting out part of a model. The copies
// that these return share the model's tensors.

namespace tenslet::detail::onnx {

/// A node's inputs, and the values of enclosing graphs that its subgraphs use.
std::vector<std::string_view> reads_of(const Node& node);

/// Removes the nodes and initializers that no output needs, the inputs that those initializers stand for, and what the
/// graph says of values that it does not have.
void drop_unneeded(Graph& graph);

/// The model with each node after those that it reads, in every graph and function. Nodes move only where they must.
SourceModel sorted(const SourceModel& model);

/// The part of the model that computes these values of its main graph. It keeps every input that has no initializer.
SourceModel extracted(const SourceModel& model, std::vector<Declaration> outputs);

}  // namespace tenslet::detail::onnx
