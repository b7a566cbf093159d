#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tenslet/nn/module.h"

// Recurrent layers, with PyTorch's gates and keys: weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0 and so on, with
// "_reverse" for the second direction. All start uniform within `1 / sqrt(hidden_size)` of zero.
//
// An input is [L, N, input_size], or [N, L, input_size] with `batch_first`, or [L, input_size] for one sequence. The
// output has the last layer's hidden states in place of the features, with the two directions side by side. A state is
// [num_layers * directions, N, size], without N for one sequence, and is zeros by default. Anything else, or a sequence
// of no steps, is a ShapeError, and a dtype other than the weights' a DTypeError.

namespace tenslet::nn {

struct GRUOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  /// Applies, while training, to the output of each layer but the last.
  double dropout = 0;
  bool bidirectional = false;
  DType dtype = DType::float32;
};

struct LSTMOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  /// Applies, while training, to the output of each layer but the last.
  double dropout = 0;
  bool bidirectional = false;
  /// Unless it is 0, hidden states are projected to this size by weight_hr_l0 and so on.
  std::int64_t proj_size = 0;
  DType dtype = DType::float32;
};

/// An LSTM's hidden states and cells.
struct LSTMState {
  Tensor h;
  Tensor c;
};

struct LSTMResult {
  Tensor output;
  LSTMState state;
};

struct GRUResult {
  Tensor output;
  Tensor state;
};

}  // namespace tenslet::nn

namespace tenslet::detail {

/// What LSTM and GRU have in common. A GRU's state has no cells.
class RecurrentLayer : public nn::Module {
 public:
  /// The output alone, from a state of zeros, so that the layer can be in a Sequential.
  Tensor forward(const Tensor& input) override { return run(input, std::nullopt).output; }
  std::string extra_repr() const override;

  double dropout;

 protected:
  enum class Kind : std::uint8_t { lstm, gru };

  RecurrentLayer(Kind kind, std::int64_t input_size, std::int64_t hidden_size, const nn::LSTMOptions& options);
  nn::LSTMResult run(const Tensor& input, const std::optional<nn::LSTMState>& initial) const;

 private:
  const char* name() const { return kind_ == Kind::lstm ? "LSTM" : "GRU"; }

  Kind kind_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
  nn::LSTMOptions options_;
  /// The registered handles, in order.
  std::vector<const Tensor*> weights_;
};

}  // namespace tenslet::detail

namespace tenslet::nn {

/// Long short-term memory: `auto [output, state] = lstm(input);`.
class LSTM : public detail::RecurrentLayer {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options = {});

  LSTMResult operator()(const Tensor& input, const std::optional<LSTMState>& state = std::nullopt) const;
};

/// Gated recurrent units: `auto [output, state] = gru(input);`.
class GRU : public detail::RecurrentLayer {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options = {});

  GRUResult operator()(const Tensor& input, const std::optional<Tensor>& state = std::nullopt) const;
};

}  // namespace tenslet::nn
