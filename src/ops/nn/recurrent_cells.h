#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tenslet/tensor.h"
#include "tenslet/unary.h"

// One time step of an LSTM or a GRU, composed of public ops, so that it has gradients and runs on any device. nn's
// layers and the ONNX operators both step through these. The caller multiplies the whole sequence by the input weights
// beforehand, in one product, and passes each step its slice of that as `projected`.

namespace tenslet::detail {

/// The order of the gates in the weights' rows.
enum class GateOrder : std::uint8_t {
  /// LSTM: input, forget, candidate, output. GRU: reset, update, candidate.
  pytorch,
  /// LSTM: input, output, forget, candidate. GRU: update, reset, candidate.
  onnx,
};

using CellActivation = std::function<Tensor(Tensor)>;

struct LstmCell {
  struct State {
    Tensor hidden;
    Tensor cell;
  };

  /// `projected` includes both biases.
  State step(const Tensor& projected, const State& state) const;

  /// [4 * hidden, features of the hidden state].
  Tensor weight;
  GateOrder order = GateOrder::pytorch;
  CellActivation gate_activation = sigmoid;
  CellActivation candidate_activation = tanh;
  CellActivation output_activation = tanh;
  /// The cell state's weights in the input, output and forget gates, or none.
  TensorList peepholes = {};
  /// Makes the forget gate one minus the input gate.
  bool couples_gates = false;
};

struct GruCell {
  /// The next hidden state.
  Tensor step(const Tensor& projected, const Tensor& hidden) const;

  /// [3 * hidden, hidden], or the two gates' rows alone if there is a `candidate_weight`.
  Tensor weight;
  std::optional<Tensor> bias = std::nullopt;
  /// If given, the reset gate scales the hidden state before its product with this, as in ONNX's default. Otherwise it
  /// scales the product.
  std::optional<Tensor> candidate_weight = std::nullopt;
  GateOrder order = GateOrder::pytorch;
  CellActivation gate_activation = sigmoid;
  CellActivation candidate_activation = tanh;
};

}  // namespace tenslet::detail
