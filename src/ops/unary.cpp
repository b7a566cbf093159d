#include "tenslet/unary.h"

#include <numbers>

#include "base/fail.h"
#include "core/call.h"
#include "core/copy.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "ops/unary_table.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/op_attributes.h"

namespace tenslet {
namespace {

using namespace detail;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::sqrt2;

/// What a gradient formula reads: the upstream gradient `g`, and the conjugates of the input `x` and the output `y`.
class UnaryBackward {
 public:
  explicit UnaryBackward(const GradientContext& context) : context_(context) {}

  const Tensor& g() const { return context_.grad(); }
  Tensor x() const { return conjugated(plain_x()); }
  Tensor y() const { return conjugated(widened(context_.output())); }
  Tensor plain_x() const { return widened(context_.input()); }
  double parameter() const { return context_.attributes<ParameterAttributes>().value; }

  /// Whether a fused backward op can be used. Those take real dtypes only, and are not differentiable.
  bool may_fuse() const { return !is_grad_enabled() && !is_complex(g().dtype()); }
  Tensor fused_with_x(const OpDef& op) const { return apply_one(op, {}, list_of(g(), context_.input())); }
  Tensor fused_with_y(const OpDef& op) const { return apply_one(op, {}, list_of(g(), context_.output())); }

 private:
  const GradientContext& context_;
};

// The commonest activations have a fused backward op, which takes the upstream gradient and the saved tensor.
constinit const OpDef relu_backward_op =
    elementwise_definition<Typing::real_floating>("relu_backward", 2, nullptr, Keep::nothing);
constinit const OpDef sigmoid_backward_op =
    elementwise_definition<Typing::real_floating>("sigmoid_backward", 2, nullptr, Keep::nothing);
constinit const OpDef tanh_backward_op =
    elementwise_definition<Typing::real_floating>("tanh_backward", 2, nullptr, Keep::nothing);
constinit const OpDef gelu_backward_op =
    elementwise_definition<Typing::real_floating>("gelu_backward", 2, nullptr, Keep::nothing);

// The gradients that are too long for their rows in unary_table.h.

/// `1 - x * x`, without its cancellation near 1.
Tensor one_minus_square(const Tensor& x) { return (1 - x) * (1 + x); }

Tensor relu_gradient(const UnaryBackward& step) {
  return step.may_fuse() ? step.fused_with_y(relu_backward_op) : where(step.y() <= 0, 0, step.g());
}

Tensor tanh_gradient(const UnaryBackward& step) {
  return step.may_fuse() ? step.fused_with_y(tanh_backward_op) : step.g() * (1 - square(step.y()));
}

Tensor erf_gradient(const UnaryBackward& step) { return step.g() * exp(-square(step.x())) * (2 * inv_sqrtpi); }
Tensor erfc_gradient(const UnaryBackward& step) { return -erf_gradient(step); }
Tensor sigmoid_gradient(const UnaryBackward& step) {
  return step.may_fuse() ? step.fused_with_y(sigmoid_backward_op) : step.g() * step.y() * (1 - step.y());
}

// On a branch cut, the sign of a zero picks the side, and the arithmetic of the real formulas loses it. So complex
// numbers go through the function itself.

Tensor asin_gradient(const UnaryBackward& step) {
  return is_complex(step.g().dtype()) ? step.g() / cos(asin(step.x())) : step.g() * rsqrt(one_minus_square(step.x()));
}

Tensor acos_gradient(const UnaryBackward& step) { return -asin_gradient(step); }

Tensor asinh_gradient(const UnaryBackward& step) {
  return step.g() / (is_complex(step.g().dtype()) ? cosh(asinh(step.x())) : hypot(step.x(), 1));
}

Tensor acosh_gradient(const UnaryBackward& step) {
  return is_complex(step.g().dtype()) ? step.g() / sinh(acosh(step.x()))
                                      : step.g() * rsqrt(step.x() - 1) * rsqrt(step.x() + 1);
}

/// A complex sign moves along the unit circle, so it passes on the part of the gradient that is tangent to it.
Tensor sign_gradient(const UnaryBackward& step) {
  if (!is_complex(step.g().dtype())) return {};
  const Tensor x = step.plain_x();
  const Tensor tangent = sign(x) * std::complex<double>(0, 1);
  return tangent * real(conj(tangent) * step.g()) / where(x == 0, 1, abs(x));
}

Tensor elu_gradient(const UnaryBackward& step) {
  const Tensor x = step.x();
  // The clip keeps the unused branch finite, or its zero gradient would become NaN at the next order.
  return step.g() * where(x > 0, 1, exp(clip(x, std::nullopt, 0)) * step.parameter());
}

// The activations below saturate, in every dtype, within the range to which `x` is clipped. Without the clip, an
// infinite `x` would give NaN.

Tensor silu_gradient(const UnaryBackward& step) {
  const Tensor x = clip(step.x(), -800, 800);
  const Tensor gate = sigmoid(x);
  return step.g() * gate * (1 + x * (1 - gate));
}

Tensor gelu_gradient(const UnaryBackward& step) {
  if (step.may_fuse()) return step.fused_with_x(gelu_backward_op);
  const Tensor x = clip(step.x(), -40, 40);
  return step.g() * (erfc(x * (-1 / sqrt2)) * 0.5 + x * exp(square(x) * -0.5) * (inv_sqrtpi / sqrt2));
}

Tensor gelu_tanh_gradient(const UnaryBackward& step) {
  // The function is x * sigmoid(u), with u = scale * (x + cubic * x^3).
  constexpr double scale = 2 * sqrt2 * inv_sqrtpi;
  constexpr double cubic = 0.044715;
  const Tensor x = clip(step.x(), -30, 30);
  const Tensor squared = square(x);
  const Tensor gate = sigmoid(x * (squared * (scale * cubic) + scale));
  return step.g() * gate * (1 + x * (1 - gate) * (squared * (3 * scale * cubic) + scale));
}

template <class Backward>
constexpr auto gradient_rule() -> void (*)(GradientContext&) {
  if constexpr (std::is_null_pointer_v<decltype(std::declval<Backward>().formula())>) {
    return nullptr;
  } else {
    return [](GradientContext& context) { context.set(0, Backward(context).formula()); };
  }
}

#define TENSLET_DEFINE(name, typing, keep, gradient) \
  struct name##_backward : UnaryBackward {           \
    using UnaryBackward::UnaryBackward;              \
    auto formula() const { return gradient; }        \
  };                                                 \
  constinit const OpDef name##_op =                  \
      elementwise_definition<Typing::typing>(#name, 1, gradient_rule<name##_backward>(), Keep::keep);
#define TENSLET_DEFINE_ROW(name, section, doc, typing, keep, gpu, gradient, ...) \
  TENSLET_DEFINE(name, typing, keep, gradient)
TENSLET_UNARY_OPS(TENSLET_DEFINE_ROW)
TENSLET_DEFINE(conj, any, nothing, conj(g()))
TENSLET_DEFINE(leaky_relu, real_floating, inputs, where(x() > 0, g(), g() * parameter()))
TENSLET_DEFINE(elu, real_floating, inputs, elu_gradient(*this))
TENSLET_DEFINE(gelu, real_floating, inputs, gelu_gradient(*this))
TENSLET_DEFINE(gelu_tanh, real_floating, inputs, gelu_tanh_gradient(*this))
#undef TENSLET_DEFINE_ROW
#undef TENSLET_DEFINE

Tensor copy_in_order(const Tensor& x) { return apply_one(copy_op, CopyAttributes{.row_major = false}, list_of(x)); }

Tensor apply_unary(const OpDef& op, Tensor& x, const Attributes& attributes = {}) {
  return apply_one(op, attributes, list_of(std::move(x)));
}

}  // namespace

#define TENSLET_FUNCTION(name, ...) \
  Tensor name(Tensor x) { return apply_unary(name##_op, x); }
TENSLET_UNARY_OPS(TENSLET_FUNCTION)
#undef TENSLET_FUNCTION

Tensor positive(const Tensor& x) {
  if (x.dtype() == DType::boolean) fail<DTypeError>("positive: expected a numeric dtype, got bool");
  return copy_in_order(x);
}

Tensor conj(Tensor x) { return is_complex(x.dtype()) ? apply_unary(conj_op, x) : copy_in_order(x); }

Tensor angle(const Tensor& x) { return atan2(imag(x), real(x)); }

Tensor leaky_relu(Tensor x, double negative_slope) {
  return apply_unary(leaky_relu_op, x, ParameterAttributes{negative_slope});
}

Tensor elu(Tensor x, double alpha) { return apply_unary(elu_op, x, ParameterAttributes{alpha}); }

Tensor gelu(Tensor x, GeluApproximation approximate) {
  return apply_unary(approximate == GeluApproximation::tanh ? gelu_tanh_op : gelu_op, x);
}

void detail::register_unary_ops(KernelRegistry& registry) {
#define TENSLET_ADD(name, ...) registry.add(name##_op);
  TENSLET_UNARY_OPS(TENSLET_ADD)
#undef TENSLET_ADD
  for (const OpDef* op : {&conj_op, &leaky_relu_op, &elu_op, &gelu_op, &gelu_tanh_op, &relu_backward_op,
                          &sigmoid_backward_op, &tanh_backward_op, &gelu_backward_op})
    registry.add(*op);
}

}  // namespace tenslet
