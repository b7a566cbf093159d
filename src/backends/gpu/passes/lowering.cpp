#include "backends/gpu/passes/passes.h"
#include "compile/passes/passes.h"

namespace tenslet::detail::gpu {

void lower(graph::Graph& graph) { graph::run_passes(graph, {fuse_products, graph::isolate_outputs, fuse_chains}); }

}  // namespace tenslet::detail::gpu
