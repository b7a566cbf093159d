#include <array>
#include <cmath>

#include "backends/cpu/optim/optim_kernels.h"
#include "backends/cpu/optim/step_inputs.h"
#include "backends/cpu/reference/elements.h"
#include "tenslet/optim_attributes.h"

namespace tenslet::detail {
namespace {

using StateElements = std::array<double, 3>;

/// Calls `update(parameter, gradient, state)` for each element of each parameter, and stores what it has changed.
template <class Update>
void update_elements(const KernelCall& call, std::size_t state_count, Update update) {
  for (std::size_t in = 0, out = 0; out < call.output_count(); in += 2 + state_count, out += 1 + state_count) {
    for_each_index(call.input(in).shape, [&](const Shape& index) {
      auto parameter = read(call.input(in), index).as<double>();
      StateElements state{};
      for (std::size_t slot = 0; slot < state_count; ++slot)
        state[slot] = read(call.input(in + 2 + slot), index).as<double>();
      update(parameter, read(call.input(in + 1), index).as<double>(), state);
      write(call.output(out), index, parameter);
      for (std::size_t slot = 0; slot < state_count; ++slot) write(call.output(out + 1 + slot), index, state[slot]);
    });
  }
}

void reference_sgd_step(const KernelCall& call) {
  const auto sgd = with_step_inputs<SgdStepAttributes>(call);
  update_elements(call, sgd.state_count(), [&](double& parameter, double gradient, StateElements& state) {
    if (sgd.maximize) gradient = -gradient;
    if (sgd.weight_decay != 0) gradient += sgd.weight_decay * parameter;
    if (sgd.momentum != 0) {
      state[0] = sgd.first ? gradient : sgd.momentum * state[0] + (1 - sgd.dampening) * gradient;
      gradient = sgd.nesterov ? gradient + sgd.momentum * state[0] : state[0];
    }
    parameter -= sgd.lr * gradient;
  });
}

void reference_adam_step(const KernelCall& call) {
  const auto adam = with_step_inputs<AdamStepAttributes>(call);
  const auto step = static_cast<double>(adam.step);
  update_elements(call, adam.state_count(), [&](double& parameter, double gradient, StateElements& state) {
    auto& [mean, square, greatest] = state;
    if (adam.maximize) gradient = -gradient;
    if (adam.decoupled_weight_decay) {
      parameter *= 1 - adam.lr * adam.weight_decay;
    } else if (adam.weight_decay != 0) {
      gradient += adam.weight_decay * parameter;
    }
    mean += (1 - adam.beta1) * (gradient - mean);
    square = adam.beta2 * square + (1 - adam.beta2) * gradient * gradient;
    if (!(square <= greatest)) greatest = square;
    const double deviation = std::sqrt((adam.amsgrad ? greatest : square) / (1 - std::pow(adam.beta2, step)));
    parameter -= adam.lr * mean / (1 - std::pow(adam.beta1, step)) / (deviation + adam.eps);
  });
}

void reference_clip_by_norm(const KernelCall& call) {
  const double factor = call.attributes<ClipByNormAttributes>().factor(read(call.input(1), {}).as<double>());
  for_each_index(call.output().shape, [&](const Shape& index) {
    const std::complex<double> scaled = read(call.input(), index).as<std::complex<double>>() * factor;
    write(call.output(), index, is_complex(call.dtype()) ? Scalar(scaled) : Scalar(scaled.real()));
  });
}

}  // namespace

void list_reference_optim(KernelList& list) {
  add_kernels(list, "sgd_step", floating_dtypes, reference_sgd_step);
  add_kernels(list, "adam_step", floating_dtypes, reference_adam_step);
  add_kernels(list, "clip_by_norm", inexact_dtypes, reference_clip_by_norm);
}

}  // namespace tenslet::detail
