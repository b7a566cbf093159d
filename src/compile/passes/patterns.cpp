#include "compile/passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "layout/shape.h"

namespace tenslet::detail::graph {

bool is_plain_arithmetic(const Node& node) {
  const DType dtype = node.kernel_dtype;
  return node.op != nullptr && (dtype == DType::float32 || dtype == DType::float64) && node.output().dtype == dtype &&
         std::ranges::all_of(node.inputs, [&](const Value& input) { return input.dtype == dtype; });
}

Node* arithmetic_producer(Graph& graph, const Value& value, const KnownOp& op) {
  Node* const node = graph.producer(value);
  return node != nullptr && node->is(op) && is_plain_arithmetic(*node) ? node : nullptr;
}

bool is_aligned(const Graph& graph, const Node& node, const Value& input) {
  const Value& output = node.output();
  return input.size() == output.size() && graph.covers_buffer(input) &&
         same_steps(output.shape, output.strides, broadcast_value(input, output.shape).strides);
}

std::optional<Value> channel_vector(const Node& node, const Value& operand, std::int64_t channels) {
  const Value& output = node.output();
  Value vector = broadcast_value(operand, output.shape);
  std::int64_t stride = 0;
  for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
    if (output.shape[axis] == 1 || vector.strides[axis] == 0) continue;
    if (output.strides[axis] != 1 || output.shape[axis] != channels) return std::nullopt;
    stride = vector.strides[axis];
  }
  vector.shape = {channels};
  vector.strides = {stride};
  return vector;
}

bool is_about(double value, double expected) { return std::abs(value - expected) <= 2e-7 * std::abs(expected); }

std::optional<Affine> affine_step(Graph& graph, const Node& node) {
  if (node.inputs.size() != 2 || !is_plain_arithmetic(node)) return std::nullopt;
  for (const std::size_t side : {std::size_t{1}, std::size_t{0}}) {
    const Value& x = node.inputs[1 - side];
    if (x.shape != node.output().shape) continue;
    const std::optional<double> number = graph.scalar(node.inputs[side]);
    if (!number || !std::isfinite(*number)) continue;
    if (node.is(known::add)) return Affine{x, 1, *number};
    if (node.is(known::subtract)) return side == 1 ? Affine{x, 1, -*number} : Affine{x, -1, *number};
    if (node.is(known::multiply)) return Affine{x, *number, 0};
    if (node.is(known::divide) && side == 1 && *number != 0) return Affine{x, 1 / *number, 0};
  }
  return std::nullopt;
}

Affine as_affine(Graph& graph, const Value& value, const Value* stop) {
  constexpr int most_steps = 3;
  Affine whole{value};
  for (int step = 0; step < most_steps && (stop == nullptr || whole.x != *stop); ++step) {
    const Node* const node = graph.producer(whole.x);
    const std::optional<Affine> inner = node != nullptr ? affine_step(graph, *node) : std::nullopt;
    if (!inner) break;
    whole = {inner->x, whole.scale * inner->scale, whole.scale * inner->shift + whole.shift};
  }
  return whole;
}

}  // namespace tenslet::detail::graph
