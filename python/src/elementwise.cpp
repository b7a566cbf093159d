#include "base/fail.h"
#include "bindings.h"
#include "ops/binary_table.h"
#include "ops/unary_table.h"

namespace tenslet::python {
namespace {

// Every row goes through one of these two, so that the binding code is compiled once and not for each op.

void def_unary(nb::module_& module, TensorClass& tensor, const char* name, Tensor (*function)(Tensor),
               const char* doc) {
  const auto call = [function](const Tensor& x) { return function(x); };
  module.def(name, call, nb::sig(detail::text("def {}(x: _Operand, /) -> Tensor", name).c_str()), doc);
  tensor.def(name, call, doc);
}

void def_binary(nb::module_& module, const char* name, Tensor (*function)(Operand, Operand), const char* doc) {
  module.def(
      name, [function](OperandArgument x1, OperandArgument x2) { return function(x1.beside(x2), x2.beside(x1)); },
      nb::sig(detail::text("def {}(x1: _Operand, x2: _Operand, /) -> Tensor", name).c_str()), doc);
}

/// A function, and a property that can be assigned to.
void def_part(nb::module_& module, TensorClass& tensor, const char* name, Tensor (*part)(const Tensor&),
              const char* doc) {
  module.def(name, part, nb::sig(detail::text("def {}(x: _Operand, /) -> Tensor", name).c_str()), doc);
  const auto assign = [part](const Tensor& self, OperandArgument value) { part(self).assign(value.beside(&self)); };
  tensor.def_prop_rw(name, part, assign, doc);
}

Tensor gelu_named(const Tensor& x, std::string_view approximate) {
  if (approximate != "none" && approximate != "tanh") {
    detail::fail<ArgumentError>(R"(gelu: expected the approximation "none" or "tanh", got "{}")", approximate);
  }
  return gelu(x, approximate == "tanh" ? GeluApproximation::tanh : GeluApproximation::none);
}

Tensor where_among(OperandArgument condition, OperandArgument x1, OperandArgument x2) {
  const Tensor* leader = nullptr;
  for (const OperandArgument each : {x2, x1, condition}) {
    if (const Tensor* const tensor = tensor_in(each.object); tensor != nullptr && tensor->device() != Device())
      leader = tensor;
  }
  const auto branch = [leader](OperandArgument own, OperandArgument other) -> Operand {
    Operand operand = own.beside(other);
    if (operand.is_scalar()) return operand;
    return following(own.object, std::move(operand).tensor(), leader);
  };
  return where(following(condition.object, to_tensor(condition.object), leader), branch(x1, x2), branch(x2, x1));
}

Tensor clip_between(const Tensor& x, std::optional<OperandArgument> min, std::optional<OperandArgument> max) {
  const auto bound = [&x](std::optional<OperandArgument> given) {
    return given ? std::optional(given->beside(&x)) : std::nullopt;
  };
  return clip(x, bound(min), bound(max));
}

}  // namespace

void bind_elementwise(nb::module_& module, TensorClass& tensor) {
  nb::dict sections;
  module.attr("_reference_sections") = sections;
#define TENSLET_UNARY(name, section, doc, ...) \
  def_unary(module, tensor, #name, name, doc); \
  sections[#name] = #section;
#define TENSLET_BINARY(name, section, doc, ...) \
  def_binary(module, #name, name, doc);         \
  sections[#name] = #section;
  TENSLET_UNARY_OPS(TENSLET_UNARY)
  TENSLET_BINARY_OPS(TENSLET_BINARY)
#undef TENSLET_UNARY
#undef TENSLET_BINARY
  def_unary(module, tensor, "neg", neg, "The same as `negative`.");
  // NOLINTBEGIN(performance-unnecessary-value-param): the table's functions take their tensor by value.
  def_unary(module, tensor, "positive", [](Tensor x) { return positive(x); }, "A copy.");
  def_unary(module, tensor, "conj", conj, "The complex conjugate.");
  def_unary(module, tensor, "angle", [](Tensor x) { return angle(x); }, "The argument of each complex number.");
  // NOLINTEND(performance-unnecessary-value-param)
  def_part(module, tensor, "real", real, "A view of the real parts.");
  def_part(module, tensor, "imag", imag, "A view of the imaginary parts; read-only zeros for a real tensor.");
  tensor.def(
      "pow", [](const Tensor& self, OperandArgument exponent) { return pow(self, exponent.beside(&self)); },
      "exponent"_a, "self ** exponent.");

  def_with_method(module, tensor, "leaky_relu", leaky_relu, "negative_slope"_a = 0.01,
                  "x where it is positive, and negative_slope * x elsewhere.");
  def_with_method(module, tensor, "elu", elu, "alpha"_a = 1.0,
                  "x where it is positive, and alpha * (exp(x) - 1) elsewhere.");
  def_with_method(module, tensor, "gelu", gelu_named, "approximate"_a = "none",
                  R"(x times the normal distribution function, exactly or by "tanh".)");
  def_with_method(module, tensor, "clip", clip_between, "min"_a = nb::none(), "max"_a = nb::none(),
                  "minimum(maximum(x, min), max).");
  module.def("where", where_among, "condition"_a, "x1"_a, "x2"_a,
             "x1 where the bool condition is true, and x2 elsewhere.");
}

}  // namespace tenslet::python
