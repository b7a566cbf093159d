#include "ops/elementwise.h"

#include <cmath>
#include <optional>

#include "base/fail.h"
#include "core/tensor_impl.h"

namespace tenslet::detail {
namespace {

/// The tensor that stands for a plain number beside tensors of dtype `common`.
Tensor scalar_operand(std::string_view op, Typing typing, const Scalar& value, DType common) {
  if (typing == Typing::logical) return scalar_tensor(value, DType::boolean);
  DType dtype = kind_of(value.dtype()) <= kind_of(common) ? common : default_dtype(value);
  if (typing == Typing::floating) dtype = floating_dtype(dtype);
  if (typing == Typing::predicate && !is_floating(common)) {
    // float32 could round either side, and an integer out of range compares as an infinity does.
    const bool is_exact = itemsize(common) <= 2 && value.as<float>() == value.as<double>();
    if (is_floating(dtype) && !is_exact) return scalar_tensor(value, DType::float64);
    if (!scalar_fits(value, dtype)) return scalar_tensor(std::copysign(HUGE_VAL, value.as<double>()), DType::float32);
  }
  check_scalar_fits(op, value, dtype);
  return scalar_tensor(value, dtype);
}

}  // namespace

void infer_elementwise(ShapeContext& context, Typing typing) {
  DType dtype = typing == Typing::logical ? DType::boolean : context.input(0).dtype;
  for (std::size_t index = 1; typing != Typing::logical && index < context.input_count(); ++index) {
    dtype = promote(context.op(), dtype, context.input(index).dtype);
  }
  if (typing == Typing::floating) dtype = floating_dtype(dtype);
  if (typing == Typing::numeric && dtype == DType::boolean) {
    fail<DTypeError>("{}: expected a numeric dtype, got bool; use a logical op, or cast with astype", context.op());
  }
  if (typing == Typing::bits && is_floating(dtype))
    fail<DTypeError>("{}: expected bool or an integer dtype, got {}", context.op(), dtype);
  if (typing == Typing::integer && !is_integer(dtype))
    fail<DTypeError>("{}: expected an integer dtype, got {}", context.op(), dtype);
  context.promote_inputs(dtype);
  context.add_elementwise_output(typing == Typing::predicate ? DType::boolean : dtype);
}

void append_operands(std::string_view op, Typing typing, std::span<Operand* const> operands, TensorList& tensors) {
  // The common dtype is that of the tensors, unless a number is of a higher kind or there is no tensor.
  std::optional<DType> common;
  const Scalar* highest = nullptr;
  for (const Operand* operand : operands) {
    if (operand->is_scalar() && (highest == nullptr || operand->scalar().dtype() > highest->dtype()))
      highest = &operand->scalar();
  }
  if (highest != nullptr) {
    for (const Operand* operand : operands) {
      if (!operand->is_scalar()) common = promote(op, common.value_or(DType::boolean), operand->tensor().dtype());
    }
    if (!common || (typing != Typing::predicate && kind_of(highest->dtype()) > kind_of(*common)))
      common = default_dtype(*highest);
  }
  for (Operand* operand : operands) {
    tensors.push_back(operand->is_scalar()
                          ? scalar_operand(op, typing, operand->scalar(), common.value_or(DType::boolean))
                          : std::move(*operand).tensor());
  }
}

}  // namespace tenslet::detail
