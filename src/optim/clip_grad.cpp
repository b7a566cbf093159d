#include "tenslet/nn/clip_grad.h"

#include <cmath>
#include <map>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "core/saved.h"
#include "core/write.h"
#include "ops/optimizer_steps.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/optim_attributes.h"
#include "tenslet/reduction.h"

namespace tenslet::nn::utils {
namespace {

using namespace detail;

TensorList writable_gradients(std::string_view op, const TensorList& parameters) {
  TensorList gradients;
  for (const Tensor& parameter : parameters) {
    if (const std::optional<Tensor> gradient = parameter.grad()) {
      check_writable(op, *gradient);
      gradients.push_back(gradient->detach());
    }
  }
  return gradients;
}

/// The norm of all the gradients, taken as one vector.
Tensor total_norm(const TensorList& gradients, double order) {
  TensorList norms;
  for (const Tensor& gradient : gradients) {
    if (gradient.size() == 0) continue;
    // The norm of a 16-bit gradient may be out of that dtype's range.
    const Tensor norm = vector_norm(gradient.astype(computed_dtype(gradient.dtype())), all_axes, {.ord = order});
    norms.push_back(norm.to(gradients[0].device()));
  }
  return norms.empty() ? zeros({}) : vector_norm(stack(norms), all_axes, {.ord = order});
}

}  // namespace

Tensor clip_grad_norm_(const TensorList& parameters, double max_norm, const ClipGradNormOptions& options) {
  if (!(max_norm >= 0)) fail<ArgumentError>("clip_grad_norm_: expected a max_norm of at least 0, got {}", max_norm);
  if (!(options.norm_type > 0))
    fail<ArgumentError>("clip_grad_norm_: expected a norm_type above 0, got {}", options.norm_type);
  register_optim();
  const TensorList gradients = writable_gradients("clip_grad_norm_", parameters);
  Tensor total = total_norm(gradients, options.norm_type);
  // This read waits for a device, so that the error comes before any gradient has changed.
  if (options.error_if_nonfinite && !std::isfinite(total.item<double>()))
    fail<AutogradError>("clip_grad_norm_: expected gradients with a finite norm, got {}", total.item<double>());

  const Attributes attributes = ClipByNormAttributes{max_norm};
  std::map<std::string, TensorList> by_device;
  for (const Tensor& gradient : gradients) by_device[to_string(gradient.device())].push_back(gradient);
  for (const auto& [name, group] : by_device) {
    TensorList inputs = group;
    inputs.push_back(total.to(group[0].device()));
    for (const Tensor& gradient : group) spare_saved_neighbours(gradient);
    Call(clip_by_norm_op, attributes, inputs).run(group);
    for (const Tensor& gradient : group) gradient.mark_changed();
  }
  return total;
}

void clip_grad_value_(const TensorList& parameters, double clip_value) {
  if (!(clip_value >= 0))
    fail<ArgumentError>("clip_grad_value_: expected a clip_value of at least 0, got {}", clip_value);
  TensorList gradients = writable_gradients("clip_grad_value_", parameters);
  for (const Tensor& gradient : gradients) {
    if (is_complex(gradient.dtype()))
      fail<DTypeError>("clip_grad_value_: expected real gradients, got {}", gradient.dtype());
  }
  for (Tensor& gradient : gradients) gradient.assign(clip(gradient, -clip_value, clip_value));
}

}  // namespace tenslet::nn::utils
