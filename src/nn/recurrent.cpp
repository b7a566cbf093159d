// LSTM and GRU, composed of public ops. Each sequence is projected by one product, taken apart by one `unstack` and put
// together by one `stack`, which keeps the backward pass linear in the length.

#include "tenslet/nn/recurrent.h"

#include "base/fail.h"
#include "nn/construction.h"
#include "nn/layer_functions.h"
#include "ops/nn/recurrent_cells.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/dense.h"

namespace tenslet {
namespace {

using namespace detail;
using nn::LSTMState;
using nn::functional::linear;

/// The weights of one layer in one direction.
struct CellWeights {
  CellWeights(std::string_view layer, std::span<const Tensor> all, std::size_t index)
      : weight_ih(all[index * weights_per_cell]),
        weight_hh(all[index * weights_per_cell + 1]),
        bias_ih(all[index * weights_per_cell + 2]),
        bias_hh(all[index * weights_per_cell + 3]),
        weight_hr(all[index * weights_per_cell + 4]) {
    check_matrix(layer, "weight_ih", weight_ih);
    check_matrix(layer, "weight_hh", weight_hh);
  }

  const Tensor& weight_ih;
  const Tensor& weight_hh;
  const Tensor& bias_ih;
  const Tensor& bias_hh;
  const Tensor& weight_hr;
};

// Each kind of layer has the bias of its input's projection, and a step. A GRU's state has no `c`.

struct LstmDirection {
  static constexpr std::string_view name = "LSTM";
  static constexpr bool has_cell_state = true;

  /// An LSTM only ever adds its two biases, so both go into the projection of the input.
  std::optional<Tensor> input_bias() const {
    if (!weights.bias_ih.defined()) return if_defined(weights.bias_hh);
    return weights.bias_hh.defined() ? weights.bias_ih + weights.bias_hh : weights.bias_ih;
  }

  LSTMState step(const Tensor& projected, LSTMState state) const {
    auto [h, c] = cell.step(projected, {std::move(state.h), std::move(state.c)});
    return {weights.weight_hr.defined() ? linear(h, weights.weight_hr) : std::move(h), std::move(c)};
  }

  CellWeights weights;
  LstmCell cell{weights.weight_hh};
};

struct GruDirection {
  static constexpr std::string_view name = "GRU";
  static constexpr bool has_cell_state = false;

  std::optional<Tensor> input_bias() const { return if_defined(weights.bias_ih); }
  LSTMState step(const Tensor& projected, const LSTMState& state) const { return {cell.step(projected, state.h), {}}; }

  CellWeights weights;
  GruCell cell{weights.weight_hh, if_defined(weights.bias_hh)};
};

/// One state for each direction of each layer: the given ones, checked, or zeros.
TensorList initial_states(std::string_view layer, std::string_view what, const Tensor* given, const Shape& shape,
                          const Tensor& weight) {
  if (given == nullptr) return unstack(zeros(shape, weight.dtype(), weight.device()));
  check_dtype(layer, what, *given, weight);
  if (given->shape() != shape)
    fail<ShapeError>("{}: expected {} to have shape {}, got {}", layer, what, shape, given->shape());
  return unstack(*given);
}

template <class Direction>
nn::LSTMResult run_layers(const Tensor& input, const std::optional<LSTMState>& initial, std::span<const Tensor> weights,
                          const RecurrentOptions& options) {
  constexpr std::string_view name = Direction::name;
  const std::size_t directions = options.bidirectional ? 2 : 1;
  if (weights.empty() || weights.size() % (directions * weights_per_cell) != 0)
    fail<ArgumentError>("{}: expected the weights of at least one whole layer, got {}", name, weights.size());
  const std::size_t cells = weights.size() / weights_per_cell;
  const CellWeights first(name, weights, 0);
  if (input.ndim() < 2 || input.ndim() > 3 || input.size(-1) != first.weight_ih.size(1)) {
    fail<ShapeError>("{}: expected 2 or 3 axes, the last of {}, got shape {}", name, first.weight_ih.size(1),
                     input.shape());
  }
  check_dtype(name, "the input", input, first.weight_ih);
  const std::int64_t time_axis = input.ndim() == 3 && options.batch_first ? 1 : 0;
  if (input.size(time_axis) == 0)
    fail<ShapeError>("{}: expected at least one step on axis {}, got shape {}", name, time_axis, input.shape());

  Shape shape{static_cast<std::int64_t>(cells)};
  if (input.ndim() == 3) shape.push_back(input.size(1 - time_axis));
  shape.push_back(first.weight_hh.size(1));
  TensorList h = initial_states(name, "the hidden state", initial ? &initial->h : nullptr, shape, first.weight_ih);
  TensorList c;
  if (Direction::has_cell_state) {
    shape.back() = first.weight_hh.size(0) / 4;
    c = initial_states(name, "the cell state", initial ? &initial->c : nullptr, shape, first.weight_ih);
  }
  c.resize(cells);

  Tensor sequence = input;
  for (std::size_t start = 0; start < cells; start += directions) {
    if (start > 0)
      sequence = nn::functional::dropout(sequence, {.p = options.dropout, .training = options.dropout != 0});
    TensorList outputs;
    for (std::size_t index = start; index < start + directions; ++index) {
      const Direction direction{CellWeights(name, weights, index)};
      LSTMState state{h[index], c[index]};
      TensorList steps = unstack(linear(sequence, direction.weights.weight_ih, direction.input_bias()), time_axis);
      for (std::size_t count = 0; count < steps.size(); ++count) {
        Tensor& step = steps[index == start ? count : steps.size() - 1 - count];
        state = direction.step(step, std::move(state));
        step = state.h;
      }
      outputs.push_back(stack(steps, time_axis));
      h[index] = std::move(state.h);
      c[index] = std::move(state.c);
    }
    sequence = directions == 1 ? outputs[0] : concat(outputs, -1);
  }
  return {sequence, {stack(h), Direction::has_cell_state ? stack(c) : Tensor()}};
}

}  // namespace

namespace detail {

nn::LSTMResult lstm(const Tensor& input, const std::optional<LSTMState>& initial, std::span<const Tensor> weights,
                    const RecurrentOptions& options) {
  return run_layers<LstmDirection>(input, initial, weights, options);
}

nn::GRUResult gru(const Tensor& input, const std::optional<Tensor>& initial, std::span<const Tensor> weights,
                  const RecurrentOptions& options) {
  nn::LSTMResult result = run_layers<GruDirection>(
      input, initial ? std::optional(LSTMState{*initial, {}}) : std::nullopt, weights, options);
  return {std::move(result.output), std::move(result.state.h)};
}

RecurrentLayer::RecurrentLayer(Kind kind, std::int64_t input_size, std::int64_t hidden_size,
                               const nn::LSTMOptions& options)
    : dropout(options.dropout), kind_(kind), input_size_(input_size), hidden_size_(hidden_size), options_(options) {
  checked_count(name(), "input_size", input_size, 1);
  checked_count(name(), "hidden_size", hidden_size, 1);
  checked_count(name(), "num_layers", options.num_layers, 1);
  checked_probability(name(), "dropout", dropout);
  checked_floating(name(), options.dtype);
  if (options.proj_size < 0 || options.proj_size >= hidden_size)
    fail<ShapeError>("{}: expected a proj_size from 0 to {}, got {}", name(), hidden_size - 1, options.proj_size);

  const std::int64_t gates = (kind == Kind::lstm ? 4 : 3) * hidden_size;
  const std::int64_t output_size = options.proj_size > 0 ? options.proj_size : hidden_size;
  const int directions = options.bidirectional ? 2 : 1;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto add_weight = [&](const char* stem, const Shape& shape, bool present) {
        weights_.push_back(
            &register_parameter(text("{}_l{}{}", stem, layer, direction == 0 ? "" : "_reverse"),
                                present ? uniform_parameter(shape, fan_bound(hidden_size), options.dtype) : Tensor()));
      };
      add_weight("weight_ih", {gates, layer == 0 ? input_size : directions * output_size}, true);
      add_weight("weight_hh", {gates, output_size}, true);
      add_weight("bias_ih", {gates}, options.bias);
      add_weight("bias_hh", {gates}, options.bias);
      add_weight("weight_hr", {output_size, hidden_size}, options.proj_size > 0);
    }
  }
}

nn::LSTMResult RecurrentLayer::run(const Tensor& input, const std::optional<LSTMState>& initial) const {
  TensorList weights;
  for (const Tensor* weight : weights_) weights.push_back(*weight);
  const RecurrentOptions options{options_.bidirectional, options_.batch_first, training() ? dropout : 0};
  if (kind_ == Kind::lstm) return lstm(input, initial, weights, options);
  auto [output, h] = gru(input, initial ? std::optional(initial->h) : std::nullopt, weights, options);
  return {std::move(output), {std::move(h), {}}};
}

std::string RecurrentLayer::extra_repr() const {
  std::string description = text("{}, {}", input_size_, hidden_size_);
  if (options_.proj_size != 0) description += text(", proj_size={}", options_.proj_size);
  if (options_.num_layers != 1) description += text(", num_layers={}", options_.num_layers);
  if (!options_.bias) description += ", bias=False";
  if (options_.batch_first) description += ", batch_first=True";
  if (dropout != 0) description += text(", dropout={}", dropout);
  if (options_.bidirectional) description += ", bidirectional=True";
  return description;
}

}  // namespace detail

namespace nn {

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options)
    : RecurrentLayer(Kind::lstm, input_size, hidden_size, options) {}

LSTMResult LSTM::operator()(const Tensor& input, const std::optional<LSTMState>& state) const {
  return run(input, state);
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options)
    : RecurrentLayer(Kind::gru, input_size, hidden_size,
                     {options.num_layers, options.bias, options.batch_first, options.dropout, options.bidirectional, 0,
                      options.dtype}) {}

GRUResult GRU::operator()(const Tensor& input, const std::optional<Tensor>& state) const {
  LSTMResult result = run(input, state ? std::optional(LSTMState{*state, {}}) : std::nullopt);
  return {std::move(result.output), std::move(result.state.h)};
}

}  // namespace nn
}  // namespace tenslet
