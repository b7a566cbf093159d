#include "compile/passes/dequantized.h"

#include "compile/passes/passes.h"
#include "compile/passes/patterns.h"

namespace tenslet::detail::graph {

std::optional<Dequantized> as_dequantized(Graph& graph, const Value& value) {
  const Node* const node = graph.writer(value);
  if (node == nullptr || !node->is(known::dequantize)) return std::nullopt;
  const Value& whole = node->output();
  const auto operand = [&](std::size_t index) {
    return seen_through(value, whole, broadcast_value(node->inputs[index], whole.shape));
  };
  const std::optional<Value> integers = operand(0);
  const std::optional<Value> scale = operand(1);
  const std::optional<Value> zero_point = operand(2);
  if (!integers || !scale || !zero_point) return std::nullopt;
  return Dequantized{*integers, *scale, *zero_point};
}

std::optional<Value> leading_axes(Value value, std::size_t first) {
  for (std::size_t axis = first; axis < value.shape.size(); ++axis) {
    if (value.shape[axis] != 1 && value.strides[axis] != 0) return std::nullopt;
  }
  value.shape.resize(first);
  value.strides.resize(first);
  return value;
}

void gather_before_dequantizing(Graph& graph) {
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    if (!node.is(known::gather) || !graph.is_constant(node.inputs[0])) continue;
    const std::optional<Dequantized> table = as_dequantized(graph, node.inputs[0]);
    if (!table) continue;
    const auto gathered = [&](const Value& source) {
      ValueList operands = node.inputs;
      operands[0] = source;
      return graph.add_node(*node.op, node.attributes, std::move(operands), node.label).output();
    };
    const auto parameter = [&](const Value& source) {
      const std::optional<Value> single = leading_axes(source, 0);
      return single ? *single : gathered(source);
    };
    graph.replace(node, known::dequantize.get(), {},
                  {gathered(table->integers), parameter(table->scale), parameter(table->zero_point)});
  }
}

}  // namespace tenslet::detail::graph
