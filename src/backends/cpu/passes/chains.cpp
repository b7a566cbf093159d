#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "backends/cpu/passes/chain_op.h"
#include "backends/cpu/passes/passes.h"
#include "compile/passes/passes.h"

namespace tenslet::detail::graph {
namespace {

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

void fuse_elementwise_chains(Graph& graph) {
  const auto can_fuse = [](const Node& node) { return can_chain(*node.op, node.kernel_dtype, node.attributes); };
  for (const std::vector<NodeId>& chain : find_chains(graph, can_fuse, max_chain_steps)) {
    if (chain.size() > 1) fuse(graph, chain);
  }
}

}  // namespace tenslet::detail::graph
