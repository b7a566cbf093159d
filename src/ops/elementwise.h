#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>

#include "base/dtype_dispatch.h"
#include "tenslet/op.h"
#include "tenslet/tensor.h"
#include "tenslet/unary.h"

// What the elementwise ops share: dtype promotion, the shape rule, and the conversion of scalar operands to tensors.

namespace tenslet::detail {

/// Which dtypes an elementwise op accepts, and how its result's dtype follows from their promoted dtype.
enum class Typing : std::uint8_t {
  /// Takes any dtype, and keeps it.
  any,
  /// Refuses bool.
  numeric,
  /// Refuses complex numbers.
  real,
  /// Refuses complex numbers and bool.
  real_numeric,
  /// Takes bool and integers.
  bits,
  integer,
  /// Turns bools and integers into float32.
  floating,
  /// The same, and refuses complex numbers.
  real_floating,
  /// Gives a complex number's real dtype, and keeps any other.
  magnitude,
  /// Takes real numbers, and gives complex ones.
  parts,
  /// Gives bool.
  predicate,
  /// The same, and refuses complex numbers.
  real_predicate,
  /// Reads every input as bool.
  logical,
};

/// Attributes for arithmetic between a 16-bit float tensor and a scalar. The scalar keeps float32 precision, but does
/// not promote the result.
struct HalfArithmetic {
  /// The dtype of that tensor, and of the result.
  std::optional<DType> dtype = std::nullopt;

  auto fields() const { return std::tie(dtype); }
};

/// Throws DTypeError for a complex dtype.
void check_real(std::string_view op, DType dtype);

void infer_elementwise(ShapeContext& context, Typing typing);

template <Typing typing>
constexpr OpDef elementwise_definition(std::string_view name, int input_count, void (*gradient)(GradientContext&),
                                       Keep keep) {
  return {.name = name,
          .input_count = input_count,
          .shape_rule = [](ShapeContext& context) { infer_elementwise(context, typing); },
          .gradient = gradient,
          .keep = keep,
          .flags = {.elementwise = true}};
}

/// Appends the operands to `tensors`. Each scalar becomes a tensor of the dtype that promotion with the others gives.
void append_operands(std::string_view op, Typing typing, std::span<Operand* const> operands, TensorList& tensors);

/// A 16-bit float as float32, for a gradient whose steps would overflow or round away in 16 bits.
inline Tensor widened(const Tensor& x) { return x.astype(computed_dtype(x.dtype())); }

/// The conjugate, without the copy that `conj` makes of a real tensor. A complex function's gradient is the incoming
/// gradient times the conjugate of the derivative, so a real formula carries over once its operands are conjugated.
inline Tensor conjugated(Tensor x) { return is_complex(x.dtype()) ? conj(std::move(x)) : std::move(x); }

}  // namespace tenslet::detail
