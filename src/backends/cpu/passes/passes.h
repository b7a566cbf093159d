#pragma once

#include "compile/graph.h"

// The CPU's own passes. In comes a device-neutral graph; out goes one whose nodes name the CPU's fastest kernels.
// Products and convolutions by constant weights get prepacked weights, a method (direct, depthwise, Winograd or int8)
// and a fused epilogue of bias, residual and activation. What elementwise ops remain are fused into chains. The ops
// that only these passes make are defined here too.

namespace tenslet::detail::graph {

/// Runs all of them.
void lower_for_cpu(Graph& graph);

/// Runs products and convolutions by constant 8-bit weights on the packed integer op, with the scales and epilogues
/// that follow. They may be integer ops already, or float ones of dequantized operands.
void fuse_integer_products(Graph& graph);

}  // namespace tenslet::detail::graph
