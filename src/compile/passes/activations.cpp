#include <numbers>

#include "compile/passes/passes.h"
#include "compile/passes/patterns.h"
#include "tenslet/creation.h"

namespace tenslet::detail::graph {
namespace {

void recognise_square(Graph& graph, Node& node) {
  const Value base = node.inputs[0];
  if (base.shape != node.output().shape) return;
  if (node.is(known::pow) ? graph.scalar(node.inputs[1]) == 2.0 : node.inputs[1] == base)
    graph.replace(node, known::square.get(), {}, {base});
}

bool is_multiple_of(Graph& graph, const Value& value, const Value& x, double factor) {
  const Affine affine = as_affine(graph, value, &x);
  return affine.x == x && affine.shift == 0 && is_about(affine.scale, factor);
}

bool is_cube_of(Graph& graph, const Value& value, const Value& x) {
  if (const Node* const power = arithmetic_producer(graph, value, known::pow))
    return power->inputs[0] == x && graph.scalar(power->inputs[1]) == 3.0;
  const Node* const product = arithmetic_producer(graph, value, known::multiply);
  for (std::size_t side = 0; product != nullptr && side < 2; ++side) {
    const Node* const square = arithmetic_producer(graph, product->inputs[side], known::square);
    if (square != nullptr && square->inputs[0] == x && product->inputs[1 - side] == x) return true;
  }
  return false;
}

/// `sqrt(2 / pi) * (x + 0.044715 * x ** 3)`.
bool is_tanh_argument(Graph& graph, const Value& value, const Value& x) {
  const Affine outer = as_affine(graph, value);
  const Node* const sum = arithmetic_producer(graph, outer.x, known::add);
  if (sum == nullptr || outer.shift != 0 || !is_about(outer.scale, std::numbers::sqrt2 * std::numbers::inv_sqrtpi))
    return false;
  for (std::size_t side = 0; side < 2; ++side) {
    const Affine term = as_affine(graph, sum->inputs[side]);
    if (sum->inputs[1 - side] == x && term.shift == 0 && is_about(term.scale, 0.044715) && is_cube_of(graph, term.x, x))
      return true;
  }
  return false;
}

/// `factor * op(x)`.
struct Gated {
  const KnownOp* op;
  double factor = 1;
};

/// What `x * gate` is, if the gate is a multiple of an activation's.
std::optional<Gated> gated_by(Graph& graph, const Value& gate, const Value& x) {
  const Affine outer = as_affine(graph, gate);
  const Node* const inner = graph.producer(outer.x);
  if (inner == nullptr || !is_plain_arithmetic(*inner)) return std::nullopt;
  const Value& argument = inner->inputs[0];
  if (inner->is(known::sigmoid) && outer.shift == 0 && is_multiple_of(graph, argument, x, 1))
    return {{&known::silu, outer.scale}};
  // GELU's constants are recognised to float32's precision, which would change a float64 result.
  if (outer.shift != outer.scale || x.dtype != DType::float32) return std::nullopt;
  if (inner->is(known::erf) && is_multiple_of(graph, argument, x, std::numbers::sqrt2 / 2))
    return {{&known::gelu, 2 * outer.scale}};
  if (inner->is(known::tanh) && is_tanh_argument(graph, argument, x)) return {{&known::gelu_tanh, 2 * outer.scale}};
  return std::nullopt;
}

/// Exporters put GELU's half on `x`, on the gate, or after the product, so whatever factor is left over stays as a
/// multiplication, which `cancel_factors` then meets.
void recognise_gated(Graph& graph, Node& node) {
  for (std::size_t side = 0; side < 2; ++side) {
    const Value operand = node.inputs[side];
    if (operand.shape != node.output().shape) continue;
    const Node* const scaled = graph.producer(operand);
    const std::optional<Affine> step = scaled != nullptr ? affine_step(graph, *scaled) : std::nullopt;
    for (const Affine& x : {Affine{operand}, step && step->shift == 0 ? *step : Affine{operand}}) {
      const std::optional<Gated> gated = gated_by(graph, node.inputs[1 - side], x.x);
      if (!gated) continue;
      const double factor = gated->factor * x.scale;
      if (factor == 1) return graph.replace(node, gated->op->get(), {}, {x.x});
      const Value activated = graph.add_node(gated->op->get(), {}, {x.x}, node.label).output();
      return graph.replace(node, *node.op, {}, {activated, graph.value_of(full({}, factor, activated.dtype))});
    }
  }
}

/// Makes a node that undoes such a factor the activation itself.
void cancel_factors(Graph& graph, Node& node) {
  const std::optional<Affine> outer = affine_step(graph, node);
  if (!outer || outer->shift != 0) return;
  const Node* const scaled = arithmetic_producer(graph, outer->x, known::multiply);
  const std::optional<Affine> inner = scaled != nullptr ? affine_step(graph, *scaled) : std::nullopt;
  if (!inner || inner->scale * outer->scale != 1) return;
  const Node* const activation = graph.producer(inner->x);
  if (activation != nullptr && (activation->is(known::gelu) || activation->is(known::gelu_tanh)))
    graph.replace(node, *activation->op, {}, activation->inputs);
}

}  // namespace

void recognise_activations(Graph& graph) {
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    if (!is_plain_arithmetic(node)) continue;
    if (node.is(known::pow) || node.is(known::multiply)) recognise_square(graph, node);
    if (node.is(known::multiply)) recognise_gated(graph, node);
    if (node.is(known::multiply) || node.is(known::divide)) cancel_factors(graph, node);
  }
}

}  // namespace tenslet::detail::graph
