#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_map>

#include "compile/passes/passes.h"
#include "ops/chain_op.h"

namespace tenslet::detail::graph {
namespace {

/// Each chain lists its nodes from the last to the first.
std::vector<std::vector<NodeId>> find_chains(Graph& graph, FunctionRef<double(const Node&)> share_of) {
  // By buffer: the one chain that reads it, and reads it just as it was written.
  constexpr std::size_t unread = std::numeric_limits<std::size_t>::max();
  constexpr std::size_t none = unread - 1;
  std::vector<std::size_t> readers(graph.buffers.size(), unread);
  for (const Value& output : graph.outputs) readers[output.buffer] = none;

  std::vector<std::vector<NodeId>> chains;
  std::vector<double> room_left;
  for (const NodeId id : std::views::reverse(graph.schedule)) {
    const Node& node = graph.nodes[id];
    std::size_t chain = none;
    const bool is_link = node.op != nullptr && can_chain(*node.op, node.kernel_dtype, node.attributes);
    if (const double share = is_link ? share_of(node) : 0; is_link && share <= 1) {
      chain = readers[node.output().buffer];
      if (chain >= chains.size() || room_left[chain] < share) {
        chain = chains.size();
        chains.emplace_back();
        room_left.push_back(1);
      }
      room_left[chain] -= share;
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

void fuse(Graph& graph, const std::vector<NodeId>& chain) {
  // By buffer: the step that computes it.
  std::unordered_map<BufferId, std::size_t> steps;
  for (const NodeId id : std::views::reverse(chain)) steps.emplace(graph.nodes[id].output().buffer, steps.size());
  ValueList inputs;
  for (const NodeId id : std::views::reverse(chain)) {
    for (const Value& input : graph.nodes[id].inputs) {
      if (!steps.contains(input.buffer) && std::ranges::find(inputs, input) == inputs.end()) inputs.push_back(input);
    }
  }

  Node& last = graph.nodes[chain.front()];
  ChainAttributes attributes{.order = last.output().strides};
  for (const NodeId id : std::views::reverse(chain)) {
    const Node& node = graph.nodes[id];
    ChainStep step = chain_step(*node.op, node.kernel_dtype, node.attributes, node.output().dtype);
    for (const Value& input : node.inputs) {
      const auto inner = steps.find(input.buffer);
      step.operands.push_back(inner != steps.end()
                                  ? inputs.size() + inner->second
                                  : static_cast<std::size_t>(std::ranges::find(inputs, input) - inputs.begin()));
    }
    attributes.steps.push_back(std::move(step));
  }
  register_chain();
  graph.replace(last, elementwise_chain_op, std::move(attributes), std::move(inputs));
}

}  // namespace

void fuse_elementwise_chains(Graph& graph, FunctionRef<double(const Node&)> share_of) {
  for (const std::vector<NodeId>& chain : find_chains(graph, share_of)) {
    if (chain.size() > 1) fuse(graph, chain);
  }
}

}  // namespace tenslet::detail::graph
