#include <algorithm>
#include <cmath>

#include "compile/passes/passes.h"
#include "compile/passes/patterns.h"
#include "ops/binary.h"
#include "tenslet/binary.h"
#include "tenslet/nn/normalization_attributes.h"

#include "tenslet/unary.h"

namespace tenslet::detail::graph {
namespace {

/// Whether the node follows a convolution or a product that nothing else reads. By itself it is as fast as its folded
/// form, and more accurate where the mean is large.
bool follows_product(Graph& graph, const Node& node) {
  const Node* before = graph.writer(node.inputs[0]);
  if (before != nullptr && before->is(known::add) && graph.is_constant(before->inputs[1]))
    before = graph.writer(before->inputs[0]);
  return before != nullptr && graph.is_used_once(node.inputs[0]) &&
         (before->is(known::conv) || before->is(known::conv_transpose) || before->is(known::linear) ||
          before->is(known::matmul));
}

void fold(Graph& graph, Node& node) {
  const auto attributes = node.attributes.as<ChannelNormAttributes>();
  const Value x = node.inputs[0];
  const auto is_fixed = [&](const Value& value) {
    return graph.is_constant(value) && value.shape == Shape{x.shape[1]};
  };
  if (attributes.own_moments) return;
  if (x.dtype != DType::float32 || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed)) return;

  // On the host, since a device may lack float64.
  const auto operand = [&](std::size_t index) {
    return graph.tensor_of(node.inputs[index]).cpu().astype(DType::float64);
  };
  Tensor scale = rsqrt(operand(2) + attributes.eps);
  if (attributes.has_weight) scale = std::move(scale) * operand(3);
  Tensor shift = -(operand(1) * scale);
  if (attributes.has_bias) shift = std::move(shift) + operand(node.inputs.size() - 1);

  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(graph.evaluate(graph.value_of(shift)).to_vector<float>(), is_finite)) return;

  Shape by_channel;
  by_channel.resize(x.shape.size() - 1, 1);
  by_channel[0] = x.shape[1];
  const auto constant = [&](const Tensor& values) {
    return graph.value_of(values.astype(x.dtype).to(graph.device).reshape(by_channel));
  };
  const Value scaled = graph.add_node(multiply_op.definition, {}, {x, constant(scale)}, node.label).output();
  graph.replace(node, add_op.definition, {}, {scaled, constant(shift)});
}

}  // namespace

void fold_batch_norms(Graph& graph) {
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    if (node.is(known::channel_norm) && follows_product(graph, node)) fold(graph, node);
  }
}

}  // namespace tenslet::detail::graph
