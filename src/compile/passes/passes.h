#pragma once

#include "compile/graph.h"

// Each pass takes a graph whose schedule and counts of uses are up to date, and may leave them out of date.

namespace tenslet::detail::graph {

/// Runs all the passes, and leaves the graph ready for a Plan.
void optimize(Graph& graph);

/// Schedules the computed nodes that the outputs and the guards need, in the order of the trace as far as it can, and
/// counts the uses of each buffer.
void eliminate_dead_code(Graph& graph);

/// Lets nodes with the same op, attributes and inputs share a result.
void share_common_subexpressions(Graph& graph);

/// Reads through a copy that is only copied again, and drops a copy that changes nothing.
void remove_copies(Graph& graph);

/// Finds GELU, SiLU and squares in the pieces that exporters cut them into.
void recognise_activations(Graph& graph);

/// The same for layer and RMS normalisation, with their weights and biases.
void recognise_layer_norms(Graph& graph);

/// The same for `softmax(query @ key * scale + mask) @ value`.
void recognise_attention(Graph& graph);

/// Turns batch normalisation with fixed statistics into a multiplication and an addition, which others absorb.
void fold_batch_norms(Graph& graph);

/// Gathers from a quantized table before it is dequantized, so that it stays narrow.
void gather_before_dequantizing(Graph& graph);

/// Runs products and convolutions by constant 8-bit weights on the packed integer op, with the scales and epilogues
/// that follow. They may be integer ops already, or float ones of dequantized operands.
void fuse_integer_products(Graph& graph);

/// Runs connected elementwise ops as one.
void fuse_elementwise_chains(Graph& graph);

/// Copies each output that is not the whole of a computed buffer of its own.
void isolate_outputs(Graph& graph);

}  // namespace tenslet::detail::graph
