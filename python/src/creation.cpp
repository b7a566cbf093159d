#include "bindings.h"

namespace tenslet::python {
namespace {

using OptionalDType = std::optional<DType>;

/// Binds a function whose last parameters are the keywords that every creation function takes.
template <class Callable, class... Leading>
void def_creation(nb::module_& module, const char* name, const char* doc, Callable callable,
                  const Leading&... leading) {
  module.def(name, callable, leading..., "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
             "requires_grad"_a = false, doc);
}

template <Tensor (*make)(const Shape&, DType, std::optional<Device>)>
Tensor from_shape_and_dtype(const Shape& shape, OptionalDType dtype, OptionalDevice device, bool requires_grad) {
  return requiring_grad(make(shape, dtype.value_or(DType::float32), device), requires_grad);
}

template <Tensor (*make)(const Tensor&, OptionalDType, std::optional<Device>)>
Tensor from_like(const Tensor& x, OptionalDType dtype, OptionalDevice device, bool requires_grad) {
  return requiring_grad(make(x, dtype, device), requires_grad);
}

Tensor make_full(const Shape& shape, ScalarArgument value, OptionalDType dtype, OptionalDevice device,
                 bool requires_grad) {
  return requiring_grad(full(shape, value.for_dtype(dtype), dtype, device), requires_grad);
}

Tensor make_full_like(const Tensor& x, ScalarArgument value, OptionalDType dtype, OptionalDevice device,
                      bool requires_grad) {
  return requiring_grad(full_like(x, value.for_dtype(dtype.value_or(x.dtype())), dtype, device), requires_grad);
}

Tensor make_eye(std::int64_t n_rows, std::optional<std::int64_t> n_cols, ScalarArgument given_k, OptionalDType dtype,
                OptionalDevice device, bool requires_grad) {
  // A diagonal past 64 bits misses the matrix as any other far one does.
  std::int64_t k = 0;
  if (!to_integer(given_k.object, k)) throw DTypeError("eye: expected an integer for k");
  return requiring_grad(eye(n_rows, {n_cols, k, dtype.value_or(DType::float32), device}), requires_grad);
}

Tensor make_arange(ScalarArgument start, std::optional<ScalarArgument> stop, ScalarArgument step, OptionalDType dtype,
                   OptionalDevice device, bool requires_grad) {
  return requiring_grad(stop ? arange(start, *stop, step, dtype, device) : arange(0, start, step, dtype, device),
                        requires_grad);
}

template <Tensor (*make)(Scalar, Scalar, std::int64_t, const LinspaceOptions&)>
Tensor make_spaced(ScalarArgument start, ScalarArgument stop, std::int64_t num, bool endpoint, OptionalDType dtype,
                   OptionalDevice device, bool requires_grad) {
  return requiring_grad(
      make(start.for_dtype(DType::float64), stop.for_dtype(DType::float64), num, {endpoint, dtype, device}),
      requires_grad);
}

Tensor make_logspace(ScalarArgument start, ScalarArgument stop, std::int64_t num, bool endpoint, double base,
                     OptionalDType dtype, OptionalDevice device, bool requires_grad) {
  return requiring_grad(logspace(start, stop, num, {endpoint, base, dtype, device}), requires_grad);
}

}  // namespace

void bind_creation(nb::module_& module) {
  def_creation(module, "empty", "A tensor whose elements are not initialised; float32 by default.",
               from_shape_and_dtype<empty>, "shape"_a);
  def_creation(module, "zeros", "A tensor of zeros; float32 by default.", from_shape_and_dtype<zeros>, "shape"_a);
  def_creation(module, "ones", "A tensor of ones; float32 by default.", from_shape_and_dtype<ones>, "shape"_a);
  def_creation(module, "full", "A tensor filled with a value; bool, int64, float32 or complex64 by default.", make_full,
               "shape"_a, "fill_value"_a);
  def_creation(module, "empty_like", "`empty`, with the shape and dtype of `x`.", from_like<empty_like>, "x"_a);
  def_creation(module, "zeros_like", "`zeros`, with the shape and dtype of `x`.", from_like<zeros_like>, "x"_a);
  def_creation(module, "ones_like", "`ones`, with the shape and dtype of `x`.", from_like<ones_like>, "x"_a);
  def_creation(module, "full_like", "`full`, with the shape and dtype of `x`.", make_full_like, "x"_a, "fill_value"_a);
  def_creation(module, "eye", "A matrix with ones on the diagonal `k` above the main one.", make_eye, "n_rows"_a,
               "n_cols"_a = nb::none(), "k"_a = 0);
  def_creation(module, "arange", "Values from `start` up to `stop`, `step` apart; int64 or float32 by default.",
               make_arange, "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  def_creation(module, "linspace", "`num` evenly spaced values from `start` to `stop`.", make_spaced<linspace>,
               "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true);
  def_creation(module, "logspace", "`base` to the powers `linspace(start, stop, num)`.", make_logspace, "start"_a,
               "stop"_a, "num"_a = 50, "endpoint"_a = true, "base"_a = 10.0);
  def_creation(module, "geomspace", "`num` values in geometric progression from `start` to `stop`.",
               make_spaced<geomspace>, "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true);
}

}  // namespace tenslet::python
