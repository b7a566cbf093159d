#pragma once

#include "onnx/format/source.h"

namespace tenslet::cli {

/// Prints a graph in Graphviz's DOT language. Weights are listed in the nodes that read them. A node with subgraphs is
/// drawn as a single node, with an edge from each outer value that they read.
void print_dot(const detail::onnx::Graph& graph);

}  // namespace tenslet::cli
