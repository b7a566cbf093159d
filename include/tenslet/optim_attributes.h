#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>

// The ops "sgd_step" and "adam_step" update many parameters of one dtype at once. For each in turn, the inputs are the
// parameter, its gradient and its `state_count()` tensors of state, and the outputs are the parameter and the state.
// The tensors that StepInputs asks for come last. State is float64 for float64 parameters, and float32 for the rest.
//
// A kernel must allow each output to be its own input, and the parameter then has any strides: that is how an optimizer
// runs it. State that is written has no gaps, and lies in the parameter's memory order.

namespace tenslet {

/// Which of the numbers that change from step to step are inputs of rank 0, in this order, in place of attributes. One
/// compiled plan can then serve every step. The same value gives the same bits either way.
struct StepInputs {
  /// The learning rate, as float32 or float64.
  bool lr = false;
  /// The number of this step, from 1, as int64. For a lower one the kernel throws ArgumentError, and writes nothing.
  bool step = false;

  std::size_t count() const { return (lr ? 1U : 0U) + (step ? 1U : 0U); }
  auto fields() const { return std::tie(lr, step); }
};

/// The state is the momentum buffer, unless `momentum` is 0.
struct SgdStepAttributes {
  static constexpr std::string_view op = "sgd_step";

  double lr = 0;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
  /// The buffer starts as the gradient, whatever it holds.
  bool first = false;
  StepInputs inputs = {};

  void set_step(std::int64_t number) { first = number == 1; }
  std::size_t state_count() const { return momentum != 0 ? 1 : 0; }
  auto fields() const { return std::tie(lr, momentum, dampening, weight_decay, nesterov, maximize, first, inputs); }
};

/// The state is the running mean of the gradient, that of its square and, with `amsgrad`, the latter's maximum.
struct AdamStepAttributes {
  static constexpr std::string_view op = "adam_step";

  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  bool amsgrad = false;
  bool maximize = false;
  /// The number of this step, from 1.
  std::int64_t step = 1;
  StepInputs inputs = {};

  void set_step(std::int64_t number) { step = number; }
  std::size_t state_count() const { return amsgrad ? 3 : 2; }
  auto fields() const {
    return std::tie(lr, beta1, beta2, eps, weight_decay, decoupled_weight_decay, amsgrad, maximize, step, inputs);
  }
};

/// For "clip_by_norm", whose inputs are a gradient of any inexact dtype and a norm, float32 or float64 of rank 0. The
/// output is the gradient times `factor(norm)`. A kernel must allow it to be the gradient itself, with any strides, and
/// then has nothing to do if the factor is 1.
struct ClipByNormAttributes {
  double max_norm = 1;

  /// As in PyTorch, a small term keeps the divisor from 0, and a norm that is NaN spreads to every gradient.
  double factor(double norm) const {
    const double ratio = max_norm / (norm + 1e-6);
    return ratio >= 1 ? 1 : ratio;
  }
  auto fields() const { return std::tie(max_norm); }
};

}  // namespace tenslet
