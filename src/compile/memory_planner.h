#pragma once

#include <cstdint>
#include <vector>

#include "compile/graph.h"

namespace tenslet::detail::graph {

struct MemoryPlan {
  /// By buffer: its place in the arena, if it is computed and is no output of the graph.
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Gives each buffer the smallest gap that is free for its lifetime, or the place of an input that its node reads for
/// the last time and may overwrite.
MemoryPlan plan_memory(const Graph& graph);

}  // namespace tenslet::detail::graph
