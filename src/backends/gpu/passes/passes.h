#pragma once

#include "compile/graph.h"

// The GPU's own passes. In comes a device-neutral graph; out goes one with fewer launches, and fewer trips through
// memory. A product absorbs its bias, and a convolution a residual and a ReLU too. What elementwise ops remain are
// fused into generated kernels.

namespace tenslet::detail::gpu {

/// Runs all of them.
void lower(graph::Graph& graph);

/// Has each float32 product or convolution by a constant weight absorb what its kernel can of the ops after it.
void fuse_products(graph::Graph& graph);

/// Runs connected elementwise ops as one kernel, whose source it generates.
void fuse_chains(graph::Graph& graph);

}  // namespace tenslet::detail::gpu
