// Arithmetic, comparisons, logic and bits.

#include <array>
#include <cmath>

#include "onnx/operators/input_checks.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/unary.h"

namespace tenslet::detail::onnx {
namespace {

template <Tensor (*function)(Tensor)>
TensorList unary(const NodeCall& node) {
  return {function(node.input())};
}

template <Tensor (*function)(Tensor)>
TensorList floating(const NodeCall& node) {
  return {function(floating_input(node))};
}

template <Tensor (*function)(Operand, Operand)>
TensorList binary(const NodeCall& node) {
  return {function(node.input(0), matching_input(node, 1))};
}

template <Tensor (*function)(Operand, Operand)>
TensorList variadic(const NodeCall& node) {
  Tensor result = node.input(0);
  for (std::size_t index = 1; index < node.inputs().size(); ++index)
    result = function(std::move(result), matching_input(node, index));
  return {result};
}

TensorList lower_mean(const NodeCall& node) {
  Tensor sum = computed_input(node);
  for (std::size_t index = 1; index < node.inputs().size(); ++index) sum = std::move(sum) + matching_input(node, index);
  return {(sum / node.inputs().size()).astype(node.input().dtype())};
}

TensorList lower_erf(const NodeCall& node) { return {erf(node.input()).astype(node.input().dtype())}; }

TensorList lower_div(const NodeCall& node) {
  return is_integer(node.input().dtype()) ? binary<trunc_divide>(node) : binary<divide>(node);
}

TensorList lower_mod(const NodeCall& node) { return node.flag("fmod") ? binary<fmod>(node) : binary<remainder>(node); }

/// The dtype in which to raise a base to an exponent of another dtype.
DType power_dtype(DType base, DType exponent) {
  if (is_floating(base)) return promote_types(promote_types(base, exponent), DType::float32);
  return is_floating(exponent) ? DType::float64 : DType::int64;
}

TensorList lower_pow(const NodeCall& node) {
  const Tensor& base = node.input(0);
  const Tensor& exponent = node.input(1);
  if (base.dtype() == exponent.dtype()) return {pow(base, exponent)};
  const DType dtype = power_dtype(base.dtype(), exponent.dtype());
  return {pow(base.astype(dtype), exponent.astype(dtype)).astype(base.dtype())};
}

TensorList lower_bit_shift(const NodeCall& node) {
  node.text("direction");  // It has no default.
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return left ? binary<bitwise_left_shift>(node) : binary<bitwise_right_shift>(node);
}

TensorList lower_is_inf(const NodeCall& node) {
  const Tensor& x = floating_input(node);
  const bool detects_positive = node.flag("detect_positive", true);
  if (detects_positive != node.flag("detect_negative", true)) return {x == (detects_positive ? HUGE_VAL : -HUGE_VAL)};
  return {detects_positive ? isinf(x) : zeros(x.shape(), DType::boolean)};
}

std::optional<Operand> clip_bound(const NodeCall& node, std::size_t index, std::string_view attribute) {
  if (!node.takes_input(index, 11, attribute))
    return node.has(attribute) ? std::optional<Operand>(node.real(attribute)) : std::nullopt;
  if (!node.has_input(index)) return std::nullopt;
  matching_input(node, index);
  return scalar_input(node, index);
}

TensorList lower_clip(const NodeCall& node) {
  const Tensor& x = node.opset() < 11 ? floating_input(node) : node.input();
  const std::optional<Operand> low = clip_bound(node, 1, "min");
  const std::optional<Operand> high = clip_bound(node, 2, "max");
  if (low && high) return {clip(x, low, high)};
  if (low) return {maximum(x, *low)};
  return {high ? minimum(x, *high) : x};
}

TensorList lower_where(const NodeCall& node) {
  return {where(node.input(0), node.input(1), matching_input(node, 2, 1))};
}

constexpr auto operators = std::to_array<Operator>({
    {"Abs", unary<abs>},
    {"Acos", floating<acos>},
    {"Acosh", floating<acosh>},
    {"Add", binary<add>},
    {"And", binary<logical_and>},
    {"Asin", floating<asin>},
    {"Asinh", floating<asinh>},
    {"Atan", floating<atan>},
    {"Atanh", floating<atanh>},
    {"BitShift", lower_bit_shift},
    {"BitwiseAnd", binary<bitwise_and>},
    {"BitwiseNot", unary<bitwise_invert>},
    {"BitwiseOr", binary<bitwise_or>},
    {"BitwiseXor", binary<bitwise_xor>},
    {"Ceil", unary<ceil>},
    {"Clip", lower_clip},
    {"Cos", floating<cos>},
    {"Cosh", floating<cosh>},
    {"Div", lower_div},
    {"Equal", binary<equal>},
    {"Erf", lower_erf},
    {"Exp", floating<exp>},
    {"Floor", unary<floor>},
    {"Greater", binary<greater>},
    {"GreaterOrEqual", binary<greater_equal>},
    {"IsInf", lower_is_inf},
    {"IsNaN", unary<isnan>},
    {"Less", binary<less>},
    {"LessOrEqual", binary<less_equal>},
    {"Log", floating<log>},
    {"Max", variadic<maximum>},
    {"Mean", lower_mean},
    {"Min", variadic<minimum>},
    {"Mod", lower_mod},
    {"Mul", binary<multiply>},
    {"Neg", unary<negative>},
    {"Not", unary<logical_not>},
    {"Or", binary<logical_or>},
    {"Pow", lower_pow},
    {"Reciprocal", floating<reciprocal>},
    {"Round", unary<round>},
    {"Sign", unary<sign>},
    {"Sin", floating<sin>},
    {"Sinh", floating<sinh>},
    {"Sqrt", floating<sqrt>},
    {"Sub", binary<subtract>},
    {"Sum", variadic<add>},
    {"Tan", floating<tan>},
    {"Tanh", floating<tanh>},
    {"Where", lower_where},
    {"Xor", binary<logical_xor>},
});

}  // namespace

OperatorTable elementwise_operators() { return operators; }

}  // namespace tenslet::detail::onnx
