#include "tenslet/nn/clip_grad.h"

#include <cmath>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/write.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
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

/// The norm of a 16-bit gradient, and the factor that scales it, may both be out of that dtype's range.
Tensor widened(const Tensor& gradient) { return gradient.astype(computed_dtype(gradient.dtype())); }

}  // namespace

Tensor clip_grad_norm_(const TensorList& parameters, double max_norm, const ClipGradNormOptions& options) {
  if (!(max_norm >= 0)) fail<ArgumentError>("clip_grad_norm_: expected a max_norm of at least 0, got {}", max_norm);
  if (!(options.norm_type > 0))
    fail<ArgumentError>("clip_grad_norm_: expected a norm_type above 0, got {}", options.norm_type);
  TensorList gradients = writable_gradients("clip_grad_norm_", parameters);

  std::vector<double> norms{0};
  DType dtype = DType::float32;
  for (const Tensor& gradient : gradients) {
    if (gradient.size() == 0) continue;
    const Tensor norm = vector_norm(widened(gradient), all_axes, {.ord = options.norm_type});
    norms.push_back(norm.item<double>());
    if (norm.dtype() == DType::float64) dtype = DType::float64;
  }
  const auto total = vector_norm(tensor(std::move(norms)), all_axes, {.ord = options.norm_type}).item<double>();
  if (options.error_if_nonfinite && !std::isfinite(total))
    fail<AutogradError>("clip_grad_norm_: expected gradients with a finite norm, got {}", total);

  // As in PyTorch, a small term keeps the divisor from 0, and a norm that is NaN spreads to every gradient.
  const double factor = max_norm / (total + 1e-6);
  if (!(factor >= 1)) {
    for (Tensor& gradient : gradients) gradient.assign(widened(gradient) *= factor);
  }
  return full({}, total, dtype);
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
