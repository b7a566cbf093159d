#include "bindings.h"

namespace tenslet::python {
namespace {

using OptionalAxes = std::optional<Axes>;

class Binder {
 public:
  Binder(nb::module_& module, TensorClass& tensor) : module_(module), tensor_(tensor) {}

  /// Binds a reduction, whose own keywords come between `axis` and `keepdims`.
  template <class Callable, class... Keywords>
  void def(const char* name, const char* doc, Callable callable, const Keywords&... keywords) {
    def_with_method(module_, tensor_, name, callable, "axis"_a = nb::none(), nb::kw_only(), keywords...,
                    "keepdims"_a = false, doc);
  }

  template <class Options>
  using Reduce = Tensor (*)(const Tensor&, const AxisSelection&, const Options&);

  void def(const char* name, const char* doc, Reduce<ReduceOptions> reduce) {
    def(name, doc, [reduce](const Tensor& x, const OptionalAxes& axis, bool keepdims) {
      return reduce(x, selected(axis), {keepdims});
    });
  }

  void def(const char* name, const char* doc, Reduce<SumOptions> reduce) {
    def(
        name, doc,
        [reduce](const Tensor& x, const OptionalAxes& axis, std::optional<DType> dtype, bool keepdims) {
          return reduce(x, selected(axis), {keepdims, dtype});
        },
        "dtype"_a = nb::none());
  }

  void def(const char* name, const char* doc, Reduce<VarianceOptions> reduce) {
    def(
        name, doc,
        [reduce](const Tensor& x, const OptionalAxes& axis, double correction, bool keepdims) {
          return reduce(x, selected(axis), {keepdims, correction});
        },
        "correction"_a = 0.0);
  }

  void def(const char* name, const char* doc, Reduce<ExtremumOptions> reduce) {
    def(
        name, doc,
        [reduce](const Tensor& x, const OptionalAxes& axis, std::optional<ScalarArgument> initial, bool keepdims) {
          return reduce(x, selected(axis),
                        {keepdims, initial ? std::optional(initial->operator Scalar()) : std::nullopt});
        },
        "initial"_a = nb::none());
  }

  void def_running(const char* name, const char* doc,
                   Tensor (*scan)(const Tensor&, std::optional<std::int64_t>, const CumulativeOptions&)) {
    def_with_method(
        module_, tensor_, name,
        [scan](const Tensor& x, std::optional<std::int64_t> axis, std::optional<DType> dtype, bool include_initial) {
          return scan(x, axis, {dtype, include_initial});
        },
        "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "include_initial"_a = false, doc);
  }

 private:
  nb::module_& module_;
  TensorClass& tensor_;
};

template <Tensor (*normalize)(const Tensor&, const AxisSelection&)>
Tensor over_axes(const Tensor& x, const OptionalAxes& axis) {
  return normalize(x, selected(axis));
}

}  // namespace

void bind_reductions(nb::module_& module, TensorClass& tensor) {
  Binder binder(module, tensor);
  binder.def("sum", "The sum. Bools and integers give int64, or uint64 if they are unsigned.", tenslet::sum);
  binder.def("prod", "The product, with the dtype of `sum`.", tenslet::prod);
  binder.def("mean", "The mean. Bools and integers give float32.", tenslet::mean);
  binder.def("var", "The variance, whose divisor is the count less `correction`.", tenslet::var);
  binder.def("std", "The square root of the variance.", tenslet::std);
  binder.def("max", "The greatest element, or NaN if there is one. `initial` counts as one more.", tenslet::max);
  binder.def("min", "The least element, or NaN if there is one. `initial` counts as one more.", tenslet::min);
  binder.def("argmax", "The position of the first NaN, or else of the first greatest element.", tenslet::argmax);
  binder.def("argmin", "The position of the first NaN, or else of the first least element.", tenslet::argmin);
  binder.def("any", "Whether any element is not zero.", tenslet::any);
  binder.def("all", "Whether no element is zero.", tenslet::all);
  binder.def("count_nonzero", "How many elements are not zero.", count_nonzero);
  binder.def(
      "vector_norm", "sum(abs(x) ** ord) ** (1 / ord).",
      [](const Tensor& x, const OptionalAxes& axis, double ord, bool keepdims) {
        return vector_norm(x, selected(axis), {keepdims, ord});
      },
      "ord"_a = 2.0);

  binder.def_running("cumulative_sum", "Running sums along an axis, which a vector need not name.", cumulative_sum);
  binder.def_running("cumulative_prod", "Running products along an axis, which a vector need not name.",
                     cumulative_prod);
  module.def(
      "diff",
      [](const Tensor& x, std::int64_t axis, std::int64_t n, std::optional<OperandArgument> prepend,
         std::optional<OperandArgument> append) {
        const auto end = [&x](std::optional<OperandArgument> given) {
          return given ? std::optional(given->tensor_beside(x)) : std::nullopt;
        };
        return diff(x, axis, {n, end(prepend), end(append)});
      },
      "x"_a, nb::kw_only(), "axis"_a = -1, "n"_a = 1, "prepend"_a = nb::none(), "append"_a = nb::none(),
      "The differences between neighbours along an axis, taken `n` times.");
  def_with_method(module, tensor, "softmax", over_axes<softmax>, "axis"_a.none() = -1,
                  "exp(x) / sum(exp(x)) over the axes, without overflow.");
  def_with_method(module, tensor, "log_softmax", over_axes<log_softmax>, "axis"_a.none() = -1,
                  "log(softmax(x)), without underflow.");
}

}  // namespace tenslet::python
