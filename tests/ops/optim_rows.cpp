#include <tenslet/optim_attributes.h>

#include "ops/op_rows.h"
#include "ops/optimizer_steps.h"

namespace tenslet::testing {
namespace {

/// Updates two parameters, each with the other as its gradient. The state is positive, as a mean square must be.
template <class StepAttributes>
OpRow step(const char* name, const OpDef& op, StepAttributes attributes) {
  const auto call = [&op, attributes](In in) {
    TensorList inputs;
    for (std::size_t parameter = 0; parameter < 2; ++parameter) {
      inputs.push_back(in[parameter]);
      inputs.push_back(in[1 - parameter]);
      for (std::size_t slot = 0; slot < attributes.state_count(); ++slot) {
        const Tensor& state = in[2 + slot];
        inputs.push_back(itemsize(state.dtype()) == 2 ? state.astype(DType::float32) : state);
      }
    }
    if (attributes.inputs.lr) inputs.push_back(full({}, 0.125, DType::float32));
    if (attributes.inputs.step) inputs.push_back(full({}, 3, DType::int64));
    return apply(op, attributes, inputs);
  };
  return {.name = name,
          .arity = 2 + attributes.state_count(),
          .function = call,
          .takes = floating,
          .domain = {0.2, 3},
          .ulps = 8,
          .differentiable = false,
          .takes_complex = false};
}

OpRow clip(const char* name, double norm) {
  const auto call = [norm](In in) {
    return apply(detail::clip_by_norm_op, ClipByNormAttributes{2}, {in[0], full({}, norm, DType::float32)});
  };
  return {.name = name,
          .arity = 1,
          .function = call,
          .takes = floating,
          .domain = ordinary,
          .ulps = 2,
          .differentiable = false};
}

}  // namespace

std::vector<OpRow> optim_rows() {
  detail::register_optim();
  const OpDef& sgd = detail::sgd_step_op;
  const OpDef& adam = detail::adam_step_op;
  return {
      step("sgd_step", sgd, SgdStepAttributes{.lr = 0.1}),
      step("sgd_step first", sgd, SgdStepAttributes{0.1, 0.9, 0.3, 0, false, false, true}),
      step("sgd_step nesterov", sgd, SgdStepAttributes{0.1, 0.9, 0, 0.2, true, true}),
      step("adam_step", adam, AdamStepAttributes{0.1, 0.9, 0.99, 1e-3, 0.2, false, false, false, 7}),
      step("adam_step decoupled amsgrad", adam, AdamStepAttributes{0.1, 0.3, 0.9, 1e-3, 0.2, true, true, true, 2}),
      step("sgd_step inputs", sgd, SgdStepAttributes{.momentum = 0.9, .first = true, .inputs = {true, true}}),
      step("adam_step inputs", adam,
           AdamStepAttributes{.beta1 = 0.9, .beta2 = 0.99, .eps = 1e-3, .inputs = {true, true}}),
      clip("clip_by_norm", 7),
      clip("clip_by_norm within", 1),
  };
}

}  // namespace tenslet::testing
