#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <unordered_map>

#include "compile/passes/passes.h"

namespace tenslet::detail::graph {
namespace {

/// Each plain number in a function becomes a constant of its own, so those are compared by their bytes.
bool is_number(const Graph& graph, const Value& value) {
  return graph.buffers[value.buffer].kind == Buffer::Kind::constant && value.size() == 1 &&
         graph.device_of(value) == Device();
}

std::string_view bytes_of_number(const Graph& graph, const Value& value) {
  return {reinterpret_cast<const char*>(graph.buffers[value.buffer].data + value.offset),
          static_cast<std::size_t>(itemsize(value.dtype))};
}

std::size_t hash_of(const Graph& graph, const Node& node) {
  std::size_t hash = std::hash<const OpDef*>()(node.op);
  const auto mix = [&](auto part) { hash = hash * 1'000'003 + static_cast<std::size_t>(part); };
  for (const Value& input : node.inputs) {
    mix(is_number(graph, input) ? std::hash<std::string_view>()(bytes_of_number(graph, input)) : input.buffer);
    mix(is_number(graph, input) ? 0 : input.offset);
    mix(input.size());
  }
  return hash;
}

bool computes_the_same(const Graph& graph, const Node& first, const Node& second) {
  const auto same_input = [&](const Value& left, const Value& right) {
    if (!is_number(graph, left) || !is_number(graph, right)) return left == right;
    return left.dtype == right.dtype && left.shape == right.shape &&
           bytes_of_number(graph, left) == bytes_of_number(graph, right);
  };
  const auto same_output = [](const Value& left, Value right) {
    right.buffer = left.buffer;
    return left == right;
  };
  return first.op == second.op && std::ranges::equal(first.inputs, second.inputs, same_input) &&
         std::ranges::equal(first.outputs, second.outputs, same_output) && first.attributes == second.attributes;
}

}  // namespace

void share_common_subexpressions(Graph& graph) {
  // Nodes that differ in their attributes alone have one hash. Only a few are compared, which keeps the pass linear.
  constexpr int most_comparisons = 8;

  std::vector<BufferId> shared(graph.buffers.size());
  std::iota(shared.begin(), shared.end(), 0);
  std::unordered_multimap<std::size_t, NodeId> earlier(graph.schedule.size());
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    for (Value& input : node.inputs) input.buffer = shared[input.buffer];
    if (node.op == nullptr) continue;

    const std::size_t hash = hash_of(graph, node);
    const Node* twin = nullptr;
    int comparisons = 0;
    for (auto [each, end] = earlier.equal_range(hash); each != end && twin == nullptr; ++each, ++comparisons) {
      if (computes_the_same(graph, graph.nodes[each->second], node)) twin = &graph.nodes[each->second];
    }
    if (twin == nullptr) {
      if (comparisons < most_comparisons) earlier.emplace(hash, id);
      continue;
    }
    for (std::size_t index = 0; index < node.outputs.size(); ++index)
      shared[node.outputs[index].buffer] = twin->outputs[index].buffer;
  }
  for (Value& output : graph.outputs) output.buffer = shared[output.buffer];
}

}  // namespace tenslet::detail::graph
