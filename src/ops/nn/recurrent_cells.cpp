#include "ops/nn/recurrent_cells.h"

#include "tenslet/binary.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/dense.h"

namespace tenslet::detail {

using nn::functional::linear;

LstmCell::State LstmCell::step(const Tensor& projected, const State& state) const {
  const Tensor sums = linear(state.hidden, weight) + projected;
  // The input, output and forget gates, and the candidate.
  TensorList parts;
  const bool activates_together = order == GateOrder::onnx && peepholes.empty();
  if (activates_together) {
    const TensorList halves = split(sums, Shape{3 * state.cell.size(-1)}, -1);
    parts = split(gate_activation(halves[0]), 3, -1);
    parts.push_back(halves[1]);
  } else {
    parts = split(sums, 4, -1);
    if (order == GateOrder::pytorch) parts = {parts[0], parts[3], parts[1], parts[2]};
  }
  const auto gate = [&](std::size_t which, const Tensor& cell) {
    if (activates_together) return parts[which];
    return gate_activation(peepholes.empty() ? parts[which] : peepholes[which] * cell + parts[which]);
  };
  const Tensor input = gate(0, state.cell);
  const Tensor forget = couples_gates ? 1 - input : gate(2, state.cell);
  const Tensor cell = candidate_activation(parts[3]) * input + forget * state.cell;
  return {output_activation(cell) * gate(1, cell), cell};
}

Tensor GruCell::step(const Tensor& projected, const Tensor& hidden) const {
  // Each product is cut into the two gates together, and the candidate.
  const Shape cut{2 * hidden.size(-1)};
  const TensorList from_input = split(projected, cut, -1);
  const Tensor product = linear(hidden, weight, bias);
  const TensorList from_hidden = candidate_weight ? TensorList{product} : split(product, cut, -1);
  const TensorList gates = split(gate_activation(from_hidden[0] + from_input[0]), 2, -1);
  const Tensor& reset = gates[order == GateOrder::pytorch ? 0 : 1];
  const Tensor& update = gates[order == GateOrder::pytorch ? 1 : 0];
  Tensor recurrent = candidate_weight ? linear(reset * hidden, *candidate_weight) : reset * from_hidden[1];
  const Tensor candidate = candidate_activation(std::move(recurrent) + from_input[1]);
  return (hidden - candidate) * update + candidate;
}

}  // namespace tenslet::detail
