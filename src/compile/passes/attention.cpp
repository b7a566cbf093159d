#include <cmath>

#include "compile/passes/passes.h"
#include "compile/passes/patterns.h"
#include "layout/shape.h"
#include "ops/nn/normalization.h"
#include "tenslet/nn/normalization_attributes.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::graph {
namespace {

/// The node that a row-major value comes from and alone goes to, in whatever row-major shape it wrote it.
const Node* sole_source(Graph& graph, const Value& value) {
  const Node* const node = graph.writer(value);
  const auto is_flat = [&](const Value& each) {
    return graph.covers_buffer(each) && is_row_major(each.shape, each.strides);
  };
  const bool fits = node != nullptr && graph.is_used_once(value) && is_plain_arithmetic(*node) &&
                    value.dtype == node->output().dtype && is_flat(value) && is_flat(node->output());
  return fits ? node : nullptr;
}

/// The product behind scores of this shape, with the factors between the two multiplied into `scale`.
const Node* scaled_product(Graph& graph, Value scores, const Shape& shape, double& scale) {
  for (const Node* node = sole_source(graph, scores); node != nullptr; node = sole_source(graph, scores)) {
    if (node->is(known::matmul)) return node->output().shape == shape ? node : nullptr;
    const std::optional<Affine> step = affine_step(graph, *node);
    if (!step || step->shift != 0) break;
    scale *= step->scale;
    scores = step->x;
  }
  return nullptr;
}

void recognise(Graph& graph, Node& node) {
  const Shape shape = node.inputs[0].shape;
  const Node* const softmax = sole_source(graph, node.inputs[0]);
  if (softmax == nullptr || !softmax->is(known::softmax) || node.output().size() == 0 || node.inputs[0].size() == 0)
    return;
  const Value& scores = softmax->inputs[0];
  const std::size_t axis =
      normalize_axis("softmax", softmax->attributes.as<AxisAttributes>().axis, scores.shape.size());
  if (axis + 1 != scores.shape.size() || scores.shape.back() != shape.back()) return;

  AttentionAttributes attributes{.nan_without_keys = true};
  const Node* product = scaled_product(graph, scores, shape, attributes.scale);
  const Node* const sum = sole_source(graph, scores);
  std::optional<Value> mask;
  for (std::size_t side = 0; side < 2 && product == nullptr; ++side) {
    if (sum == nullptr || !sum->is(known::add) || sum->output().shape != shape) return;
    attributes.scale = 1;
    product =
        sum->inputs[side].shape == shape ? scaled_product(graph, sum->inputs[side], shape, attributes.scale) : nullptr;
    mask = sum->inputs[1 - side];
  }
  if (product == nullptr || !std::isfinite(attributes.scale)) return;

  Value key = product->inputs[1];
  const std::size_t rank = key.shape.size();
  std::swap(key.shape[rank - 1], key.shape[rank - 2]);
  std::swap(key.strides[rank - 1], key.strides[rank - 2]);
  ValueList operands{product->inputs[0], key, node.inputs[1]};
  attributes.has_mask = mask.has_value();
  if (mask) operands.push_back(*mask);
  register_normalization();
  graph.replace(node, known::scaled_dot_product_attention.get(), attributes, std::move(operands));
}

}  // namespace

void recognise_attention(Graph& graph) {
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    // A constant on the right is a layer's weight, which is better packed.
    if (node.is(known::matmul) && is_plain_arithmetic(node) && !graph.is_constant(node.inputs[1]))
      recognise(graph, node);
  }
}

}  // namespace tenslet::detail::graph
