#include "ops/binary.h"

#include <array>

#include "core/call.h"
#include "ops/families.h"
#include "tenslet/binary.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

/// What a gradient formula reads. It is called once for each operand that needs a gradient.
class BinaryBackward {
 public:
  BinaryBackward(const GradientContext& context, std::size_t operand) : context_(context), operand_(operand) {}

  bool is_first() const { return operand_ == 0; }
  const Tensor& g() const { return context_.grad(); }
  /// The operand whose gradient is wanted, and the other one, both conjugated and in the dtype of the arithmetic.
  Tensor self() const { return input(operand_); }
  Tensor other() const { return input(1 - operand_); }
  /// `op(g, other)`, for a formula of one step.
  Tensor g_with_other(const BinaryOp& op) const {
    return apply_one(op.definition, half().dtype ? half() : Attributes(),
                     list_of(g(), conjugated(context_.input(1 - operand_))));
  }

 private:
  const HalfArithmetic& half() const { return context_.attributes<HalfArithmetic>(); }

  Tensor input(std::size_t index) const {
    const Tensor x = context_.input(index);
    return conjugated(widened(half().dtype ? x : x.astype(g().dtype())));
  }

  const GradientContext& context_;
  std::size_t operand_;
};

// The gradients that are too long for their rows in binary_table.h.

Tensor divide_gradient(const BinaryBackward& step) {
  return step.is_first() ? step.g_with_other(divide_op) : -(step.other() / step.self() / step.self()) * step.g();
}

Tensor remainder_gradient(const BinaryBackward& step) {
  return step.is_first() ? step.g() : -floor_divide(step.other(), step.self()) * step.g();
}

/// `trunc_divide` would round the quotient first, and could count one divisor more than `fmod` took off.
Tensor fmod_gradient(const BinaryBackward& step) {
  if (step.is_first()) return step.g();
  const Tensor dividend = step.other().detach();
  const Tensor divisor = step.self().detach();
  return -copysign(floor_divide(abs(dividend), abs(divisor)), dividend / divisor) * step.g();
}

/// At a base of 0 the formulas would multiply 0 by infinity where the true gradient is 0.
Tensor pow_gradient(const BinaryBackward& step) {
  const Tensor base = step.is_first() ? step.self() : step.other();
  const Tensor exponent = step.is_first() ? step.other() : step.self();
  if (step.is_first()) return step.g() * exponent * pow(base, where((base == 0) & (exponent == 0), 0, exponent - 1));
  return step.g() * pow(base, exponent) * log(where((base == 0) & (real(exponent) >= 0), 1, base));
}

Tensor shared_on_ties(const BinaryBackward& step, const Tensor& loses) {
  return where(loses, 0, where(step.self() == step.other(), step.g() * 0.5, step.g()));
}

Tensor maximum_gradient(const BinaryBackward& step) { return shared_on_ties(step, step.self() < step.other()); }
Tensor minimum_gradient(const BinaryBackward& step) { return shared_on_ties(step, step.self() > step.other()); }

/// The distance from the origin, with 1 for the origin itself, so that the gradient there is 0.
Tensor safe_radius(const BinaryBackward& step) {
  const Tensor radius = hypot(step.self(), step.other());
  return where(radius == 0, 1, radius);
}

Tensor atan2_gradient(const BinaryBackward& step) {
  const Tensor radius = safe_radius(step);
  return step.other() / radius / radius * (step.is_first() ? step.g() : -step.g());
}

Tensor hypot_gradient(const BinaryBackward& step) { return step.self() / safe_radius(step) * step.g(); }

Tensor logaddexp_gradient(const BinaryBackward& step) {
  const Tensor same_infinity = isinf(step.self()) & (step.self() == step.other());
  return step.g() * sigmoid(where(same_infinity, 0, step.self() - step.other()));
}

Tensor copysign_gradient(const BinaryBackward& step) {
  return step.is_first() ? step.g() * sign(step.self()) * copysign(1, step.other().detach()) : Tensor();
}

template <class Backward>
constexpr auto gradient_rule() -> void (*)(GradientContext&) {
  if constexpr (std::is_null_pointer_v<decltype(std::declval<Backward>().formula())>) {
    return nullptr;
  } else {
    return [](GradientContext& context) {
      for (std::size_t operand = 0; operand < 2; ++operand) {
        if (context.needs(operand)) context.set(operand, Backward(context, operand).formula());
      }
    };
  }
}

#define TENSLET_BACKWARD(name, section, doc, typing, keep, gpu, gradient, ...) \
  struct name##_backward : BinaryBackward {                                    \
    using BinaryBackward::BinaryBackward;                                      \
    auto formula() const { return gradient; }                                  \
  };
TENSLET_BINARY_OPS(TENSLET_BACKWARD)
#undef TENSLET_BACKWARD

Tensor apply_binary(const BinaryOp& op, Operand& x1, Operand& x2) {
  // Squaring is by far the commonest power, and a multiplication gives the same bits at a fraction of the cost.
  if (&op == &pow_op && x2.is_scalar() && !x1.is_scalar() && is_floating(x1.tensor().dtype()) &&
      !is_complex(x2.scalar().dtype()) && x2.scalar().as<double>() == 2) {
    return square(std::move(x1).tensor());
  }
  Attributes attributes;
  TensorList inputs = op.inputs(x1, x2, attributes);
  return apply_one(op.definition, attributes, std::move(inputs));
}

/// Whether the op computes a float, where others pick an operand or give bools or complex numbers.
bool is_arithmetic(Typing typing) {
  using enum Typing;
  return typing == any || typing == numeric || typing == real_numeric || typing == floating || typing == real_floating;
}

}  // namespace

TensorList detail::BinaryOp::inputs(Operand& x1, Operand& x2, Attributes& attributes) const {
  if (x1.is_scalar() != x2.is_scalar()) {
    Operand& number = x1.is_scalar() ? x1 : x2;
    const DType dtype = (x1.is_scalar() ? x2 : x1).tensor().dtype();
    if (is_half_dtype(dtype) && is_arithmetic(typing) && !is_complex(number.scalar().dtype())) {
      attributes = HalfArithmetic{dtype};
      number = scalar_tensor(number.scalar(), DType::float32);
    }
  }
  TensorList tensors;
  append_operands(definition.name, typing, std::array{&x1, &x2}, tensors);
  return tensors;
}

#define TENSLET_DEFINE(name, section, doc, typing, keep, ...)                                                          \
  constinit const BinaryOp detail::name##_op{                                                                          \
      elementwise_definition<Typing::typing>(#name, 2, gradient_rule<name##_backward>(), Keep::keep), Typing::typing}; \
  Tensor name(Operand x1, Operand x2) { return apply_binary(name##_op, x1, x2); }
TENSLET_BINARY_OPS(TENSLET_DEFINE)
#undef TENSLET_DEFINE

void detail::register_binary_ops(KernelRegistry& registry) {
#define TENSLET_ADD(name, ...) registry.add(name##_op.definition);
  TENSLET_BINARY_OPS(TENSLET_ADD)
#undef TENSLET_ADD
}

}  // namespace tenslet
