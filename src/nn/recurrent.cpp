// LSTM and GRU, composed of public ops. Each sequence is projected by one product, taken apart by one `unstack` and put
// together by one `stack`, which keeps the backward pass linear in the length.

#include "tenslet/nn/recurrent.h"

#include "base/fail.h"
#include "nn/construction.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/dense.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;
using nn::LSTMState;
using nn::functional::linear;

LSTMState lstm_step(const RecurrentCell& cell, const Tensor& projected, const LSTMState& state) {
  // The gates are input, forget, candidate and output.
  const TensorList gates = split(linear(state.h, cell.weight_hh) + projected, 4, -1);
  Tensor c = sigmoid(gates[1]) * state.c + sigmoid(gates[0]) * tanh(gates[2]);
  Tensor h = sigmoid(gates[3]) * tanh(c);
  return {cell.weight_hr.defined() ? linear(h, cell.weight_hr) : std::move(h), std::move(c)};
}

LSTMState gru_step(const RecurrentCell& cell, const Tensor& projected, const LSTMState& state) {
  // Both are cut into the reset and update gates together, and the candidate.
  const Shape cut{2 * state.h.size(-1)};
  const TensorList from_input = split(projected, cut, -1);
  const TensorList from_state = split(linear(state.h, cell.weight_hh, if_defined(cell.bias_hh)), cut, -1);
  const TensorList gates = split(sigmoid(from_input[0] + from_state[0]), 2, -1);
  const Tensor candidate = tanh(gates[0] * from_state[1] + from_input[1]);
  return {gates[1] * (state.h - candidate) + candidate, {}};
}

/// An LSTM only ever adds its two biases, so both go into the projection of the input.
std::optional<Tensor> lstm_bias(const RecurrentCell& cell) {
  if (!cell.bias_ih.defined()) return if_defined(cell.bias_hh);
  return cell.bias_hh.defined() ? cell.bias_ih + cell.bias_hh : cell.bias_ih;
}

}  // namespace

namespace detail {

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
      const auto parameter = [&](const char* stem, const Shape& shape, bool present) -> Tensor& {
        return register_parameter(text("{}_l{}{}", stem, layer, direction == 0 ? "" : "_reverse"),
                                  present ? uniform_parameter(shape, fan_bound(hidden_size), options.dtype) : Tensor());
      };
      cells_.push_back({parameter("weight_ih", {gates, layer == 0 ? input_size : directions * output_size}, true),
                        parameter("weight_hh", {gates, output_size}, true), parameter("bias_ih", {gates}, options.bias),
                        parameter("bias_hh", {gates}, options.bias),
                        parameter("weight_hr", {output_size, hidden_size}, options.proj_size > 0)});
    }
  }
}

std::vector<LSTMState> RecurrentLayer::first_states(const Tensor& input,
                                                    const std::optional<LSTMState>& initial) const {
  const auto first_of = [&](const char* what, const Tensor* given, std::int64_t size) {
    Shape shape{static_cast<std::int64_t>(cells_.size())};
    if (input.ndim() == 3) shape.push_back(input.size(options_.batch_first ? 0 : 1));
    shape.push_back(size);
    if (given == nullptr) return unstack(zeros(shape, input.dtype(), input.device()));
    check_dtype(name(), what, *given, cells_[0].weight_ih);
    if (given->shape() != shape)
      fail<ShapeError>("{}: expected {} to have shape {}, got {}", name(), what, shape, given->shape());
    return unstack(*given);
  };
  const TensorList h = first_of("the hidden state", initial ? &initial->h : nullptr,
                                options_.proj_size > 0 ? options_.proj_size : hidden_size_);
  const TensorList c =
      kind_ == Kind::lstm ? first_of("the cell state", initial ? &initial->c : nullptr, hidden_size_) : TensorList();
  std::vector<LSTMState> states;
  states.reserve(h.size());
  for (std::size_t index = 0; index < h.size(); ++index) states.push_back({h[index], c.empty() ? Tensor() : c[index]});
  return states;
}

nn::LSTMResult RecurrentLayer::run(const Tensor& input, const std::optional<LSTMState>& initial) const {
  if (input.ndim() < 2 || input.ndim() > 3 || input.size(-1) != input_size_)
    fail<ShapeError>("{}: expected 2 or 3 axes, the last of {}, got shape {}", name(), input_size_, input.shape());
  check_dtype(name(), "the input", input, cells_[0].weight_ih);
  const std::int64_t time_axis = input.ndim() == 3 && options_.batch_first ? 1 : 0;
  if (input.size(time_axis) == 0)
    fail<ShapeError>("{}: expected at least one step on axis {}, got shape {}", name(), time_axis, input.shape());
  const std::vector<LSTMState> first = first_states(input, initial);

  const bool is_lstm = kind_ == Kind::lstm;
  const std::size_t directions = options_.bidirectional ? 2 : 1;
  TensorList last_h;
  TensorList last_c;
  Tensor sequence = input;
  for (std::size_t layer = 0; layer * directions < cells_.size(); ++layer) {
    if (layer > 0) sequence = nn::functional::dropout(sequence, {.p = dropout, .training = training()});
    TensorList outputs;
    for (std::size_t direction = 0; direction < directions; ++direction) {
      const RecurrentCell& cell = cells_[layer * directions + direction];
      LSTMState state = first[layer * directions + direction];
      TensorList steps =
          unstack(linear(sequence, cell.weight_ih, is_lstm ? lstm_bias(cell) : if_defined(cell.bias_ih)), time_axis);
      for (std::size_t count = 0; count < steps.size(); ++count) {
        Tensor& step = steps[direction == 0 ? count : steps.size() - 1 - count];
        state = is_lstm ? lstm_step(cell, step, state) : gru_step(cell, step, state);
        step = state.h;
      }
      outputs.push_back(stack(steps, time_axis));
      last_h.push_back(std::move(state.h));
      last_c.push_back(std::move(state.c));
    }
    sequence = directions == 1 ? outputs[0] : concat(outputs, -1);
  }
  return {sequence, {stack(last_h), is_lstm ? stack(last_c) : Tensor()}};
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
