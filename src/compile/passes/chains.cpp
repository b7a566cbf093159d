#include <limits>
#include <ranges>

#include "compile/passes/passes.h"

namespace tenslet::detail::graph {

std::vector<std::vector<NodeId>> find_chains(Graph& graph, bool (*can_fuse)(const Node&), std::size_t most_steps) {
  // By buffer: the one chain that reads it, and reads it just as it was written.
  constexpr std::size_t unread = std::numeric_limits<std::size_t>::max();
  constexpr std::size_t none = unread - 1;
  std::vector<std::size_t> readers(graph.buffers.size(), unread);
  for (const Value& output : graph.outputs) readers[output.buffer] = none;

  std::vector<std::vector<NodeId>> chains;
  for (const NodeId id : std::views::reverse(graph.schedule)) {
    const Node& node = graph.nodes[id];
    std::size_t chain = none;
    if (node.op != nullptr && node.op->flags.elementwise && can_fuse(node)) {
      chain = readers[node.output().buffer];
      if (chain >= chains.size() || chains[chain].size() == most_steps) {
        chain = chains.size();
        chains.emplace_back();
      }
      chains[chain].push_back(id);
    }
    for (const Value& input : node.inputs) {
      // A step that is broadcast would be computed again for each copy.
      const bool can_join = chain != none && graph.producer(input) != nullptr && input.shape == node.output().shape;
      std::size_t& reader = readers[input.buffer];
      reader = can_join && (reader == unread || reader == chain) ? chain : none;
    }
  }
  return chains;
}

}  // namespace tenslet::detail::graph
