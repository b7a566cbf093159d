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

// What the elementwise families share.

namespace tenslet::detail {

/// Which dtypes an elementwise op takes, and what it makes of their promoted dtype.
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

/// For arithmetic between a tensor of 16-bit floats and a plain number, which stays in float32 and widens nothing.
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

/// Appends operands to a list as tensors, giving each plain number the dtype that it takes beside the others.
void append_operands(std::string_view op, Typing typing, std::span<Operand* const> operands, TensorList& tensors);

/// A 16-bit float as float32, for a gradient whose steps would overflow or round away in 16 bits.
inline Tensor widened(const Tensor& x) { return x.astype(computed_dtype(x.dtype())); }

/// The conjugate, without the copy that `conj` makes of a real tensor. The gradient of a complex function is the
/// arriving one times the conjugate of the derivative, so a formula for real numbers holds once its operands are
/// conjugated.
inline Tensor conjugated(Tensor x) { return is_complex(x.dtype()) ? conj(std::move(x)) : std::move(x); }

}  // namespace tenslet::detail
