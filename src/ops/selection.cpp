// Elementwise ops that pick one of their operands: where and clip.

#include <array>
#include <cmath>

#include "base/fail.h"
#include "core/call.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "tenslet/binary.h"

namespace tenslet {
namespace {

using namespace detail;

void where_rule(ShapeContext& context) {
  if (context.input(0).dtype != DType::boolean) {
    fail<DTypeError>("{}: expected a bool condition, got {}", context.op(), context.input(0).dtype);
  }
  const DType dtype = promote(context.op(), context.input(1).dtype, context.input(2).dtype);
  context.promote_inputs(dtype, 0);
  context.add_elementwise_output(dtype);
}

void where_gradient(GradientContext& context) {
  if (context.needs(1)) context.set(1, where(context.input(0), context.grad(), 0));
  if (context.needs(2)) context.set(2, where(context.input(0), 0, context.grad()));
}

void clip_gradient(GradientContext& context) {
  const Tensor x = context.input(0);
  const Tensor low = context.input(1);
  const Tensor high = context.input(2);
  if (context.needs(0)) context.set(0, where((x < low) | (x > high), 0, context.grad()));
  if (context.needs(1)) context.set(1, where((x < low) & (low <= high), context.grad(), 0));
  if (context.needs(2)) context.set(2, where((x > high) | (low > high), context.grad(), 0));
}

constinit const OpDef where_op{.name = "where",
                               .input_count = 3,
                               .shape_rule = where_rule,
                               .gradient = where_gradient,
                               .keep = Keep::discrete_inputs,
                               .flags = {.elementwise = true}};
constinit const OpDef clip_op = elementwise_definition<Typing::real>("clip", 3, clip_gradient, Keep::inputs);

/// The least or the greatest value of a dtype.
Scalar extreme(DType dtype, double infinity) {
  if (dtype == DType::boolean) return infinity > 0;
  std::uint64_t element = 0;
  Scalar(infinity).store(dtype, &element);
  return Scalar::load(dtype, &element);
}

/// Whether a bound has any effect. It has none if absent, or if it is an integer that no value of the dtype can cross.
bool binds(const std::optional<Operand>& bound, DType dtype, double side) {
  return bound &&
         !(bound->is_scalar() && !scalar_fits(bound->scalar(), dtype) && bound->scalar().as<double>() * side > 0);
}

}  // namespace

Tensor where(Tensor condition, Operand x1, Operand x2) {
  TensorList inputs = list_of(std::move(condition));
  append_operands("where", Typing::any, std::array{&x1, &x2}, inputs);
  return apply_one(where_op, {}, std::move(inputs));
}

Tensor clip(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
  DType dtype = x.dtype();
  for (const std::optional<Operand>* bound : {&min, &max}) {
    if (!*bound) continue;
    const Operand& given = **bound;
    if (!given.is_scalar()) {
      dtype = promote("clip", dtype, given.tensor().dtype());
    } else {
      dtype = promote_scalar(given.scalar(), dtype);
    }
  }
  check_real("clip", dtype);
  Operand value = std::move(x);
  Operand low = min && binds(min, dtype, -1) ? std::move(*min) : Operand(extreme(dtype, -HUGE_VAL));
  Operand high = max && binds(max, dtype, 1) ? std::move(*max) : Operand(extreme(dtype, HUGE_VAL));
  TensorList inputs;
  append_operands("clip", Typing::real, std::array{&value, &low, &high}, inputs);
  return apply_one(clip_op, {}, std::move(inputs));
}

void detail::register_selection_ops(KernelRegistry& registry) {
  registry.add(where_op);
  registry.add(clip_op);
}

}  // namespace tenslet
