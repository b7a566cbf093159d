#include "ops/elementwise.h"

#include <cmath>
#include <optional>

#include "base/fail.h"
#include "core/tensor_impl.h"

namespace tenslet::detail {
namespace {

bool gives_bool(Typing typing) { return typing == Typing::predicate || typing == Typing::real_predicate; }

bool takes_complex(Typing typing) {
  using enum Typing;
  return typing == any || typing == numeric || typing == floating || typing == magnitude || typing == predicate;
}

/// The dtype that an op computes in, given that of its operands.
DType working_dtype(Typing typing, DType dtype) {
  if (typing == Typing::parts) return computed_dtype(floating_dtype(dtype));
  return typing == Typing::floating || typing == Typing::real_floating ? floating_dtype(dtype) : dtype;
}

/// Whether the value overflows to infinity, or underflows to zero, in `dtype`.
bool is_out_of_range(const Scalar& value, DType dtype) {
  std::uint64_t element = 0;
  value.store(dtype, &element);
  const auto rounded = Scalar::load(dtype, &element).as<double>();
  return (rounded == 0 || std::isinf(rounded)) && rounded != value.as<double>();
}

/// Converts a scalar operand to a tensor, for use with tensors of dtype `common`.
Tensor scalar_operand(std::string_view op, Typing typing, const Scalar& value, DType common) {
  if (typing == Typing::logical) return scalar_tensor(value, DType::boolean);
  const DType dtype = working_dtype(typing, promote_scalar(value, common));
  if (gives_bool(typing) && !is_inexact(common)) {
    // Keep comparisons exact: float32 could round either operand, and an out-of-range integer acts as an infinity.
    if (is_complex(dtype)) return scalar_tensor(value, DType::complex128);
    const bool is_exact = itemsize(common) <= 2 && value.as<float>() == value.as<double>();
    if (is_floating(dtype) && !is_exact) return scalar_tensor(value, DType::float64);
    if (!scalar_fits(value, dtype)) return scalar_tensor(std::copysign(HUGE_VAL, value.as<double>()), DType::float32);
  }
  if (gives_bool(typing) && is_half_dtype(dtype) && is_out_of_range(value, dtype))
    return scalar_tensor(value, is_out_of_range(value, DType::float32) ? DType::float64 : DType::float32);
  check_scalar_fits(op, value, dtype);
  return scalar_tensor(value, dtype);
}

}  // namespace

void check_real(std::string_view op, DType dtype) {
  if (is_complex(dtype)) fail<DTypeError>("{}: expected a real dtype, got {}; take real, imag or abs first", op, dtype);
}

void infer_elementwise(ShapeContext& context, Typing typing) {
  DType dtype = typing == Typing::logical ? DType::boolean : context.input(0).dtype;
  for (std::size_t index = 1; typing != Typing::logical && index < context.input_count(); ++index) {
    dtype = promote(context.op(), dtype, context.input(index).dtype);
  }
  if (dtype == DType::float32 && context.input_count() == 2 && context.input(0).dtype != context.input(1).dtype)
    dtype = context.attributes<HalfArithmetic>().dtype.value_or(dtype);
  dtype = working_dtype(typing, dtype);
  if ((typing == Typing::numeric || typing == Typing::real_numeric) && dtype == DType::boolean) {
    fail<DTypeError>("{}: expected a numeric dtype, got bool; use a logical op, or cast with astype", context.op());
  }
  if (typing == Typing::bits && is_inexact(dtype))
    fail<DTypeError>("{}: expected bool or an integer dtype, got {}", context.op(), dtype);
  if (typing == Typing::integer && !is_integer(dtype))
    fail<DTypeError>("{}: expected an integer dtype, got {}", context.op(), dtype);
  if (is_complex(dtype) && !takes_complex(typing)) check_real(context.op(), dtype);

  context.promote_inputs(dtype);
  if (typing == Typing::magnitude) dtype = real_dtype(dtype);
  if (typing == Typing::parts) dtype = complex_dtype(dtype);
  context.add_elementwise_output(gives_bool(typing) ? DType::boolean : dtype);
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
    if (!common || !gives_bool(typing)) common = promote_scalar(*highest, common.value_or(DType::boolean));
  }
  for (Operand* operand : operands) {
    tensors.push_back(operand->is_scalar()
                          ? scalar_operand(op, typing, operand->scalar(), common.value_or(DType::boolean))
                          : std::move(*operand).tensor());
  }
}

}  // namespace tenslet::detail
