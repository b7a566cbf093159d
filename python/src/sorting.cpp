#include "tenslet/sorting.h"

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

/// One of the named tuples in _results.py.
template <class... Tensors>
nb::object named_tuple(const char* name, const Tensors&... fields) {
  return nb::module_::import_("tenslet._results").attr(name)(from_tensor(fields)...);
}

Side side_named(std::string_view name) {
  if (name == "left") return Side::left;
  if (name == "right") return Side::right;
  detail::fail<ArgumentError>(R"(searchsorted: expected the side "left" or "right", got "{}")", name);
}

template <Tensor (*function)(const Tensor&, std::int64_t, const SortOptions&)>
void def_sort(nb::module_& module, TensorClass& tensor, const char* name, const char* doc) {
  const auto call = [](const Tensor& x, std::optional<std::int64_t> axis, bool descending, bool stable) {
    return function(axis ? x : x.flatten(), axis.value_or(0), {descending, stable});
  };
  def_with_method(module, tensor, name, call, "axis"_a.none() = -1, nb::kw_only(), "descending"_a = false,
                  "stable"_a = true, doc);
}

nb::object unique_as_asked(const Tensor& x, bool return_index, bool return_inverse, bool return_counts) {
  if (!return_index && !return_inverse) {
    if (!return_counts) return from_tensor(unique_values(x));
    const auto [values, counts] = unique_counts(x);
    return nb::make_tuple(values, counts);
  }
  const UniqueAllResult all = unique_all(x);
  nb::list results;
  results.append(all.values);
  if (return_index) results.append(all.indices);
  if (return_inverse) results.append(all.inverse_indices);
  if (return_counts) results.append(all.counts);
  return nb::tuple(results);
}

void bind_sets(nb::module_& module) {
  module
      .def("unique_values", unique_values, nb::sig("def unique_values(x: Tensor, /) -> Tensor"),
           "The distinct elements, as an ascending vector. Every NaN is distinct.")
      .def(
          "unique_counts",
          [](const Tensor& x) {
            const auto [values, counts] = unique_counts(x);
            return named_tuple("UniqueCountsResult", values, counts);
          },
          nb::sig("def unique_counts(x: Tensor, /) -> tenslet._results.UniqueCountsResult"),
          "The distinct elements, and how often each occurs.")
      .def(
          "unique_inverse",
          [](const Tensor& x) {
            const auto [values, inverse_indices] = unique_inverse(x);
            return named_tuple("UniqueInverseResult", values, inverse_indices);
          },
          nb::sig("def unique_inverse(x: Tensor, /) -> tenslet._results.UniqueInverseResult"),
          "The distinct elements, and the indices into them that rebuild x.")
      .def(
          "unique_all",
          [](const Tensor& x) {
            const auto [values, indices, inverse_indices, counts] = unique_all(x);
            return named_tuple("UniqueAllResult", values, indices, inverse_indices, counts);
          },
          nb::sig("def unique_all(x: Tensor, /) -> tenslet._results.UniqueAllResult"),
          "The distinct elements, where each first occurs, the indices into them that rebuild x, and their counts.")
      .def("unique", unique_as_asked, nb::arg(), "return_index"_a = false, "return_inverse"_a = false,
           "return_counts"_a = false,
           nb::sig("def unique(x: Tensor, /, return_index: bool = False, return_inverse: bool = False, "
                   "return_counts: bool = False) -> Any"),
           "`unique_values`, or a tuple with the other parts of `unique_all` that are asked for.");
}

}  // namespace

void bind_sorting(nb::module_& module, TensorClass& tensor) {
  def_sort<sort>(module, tensor, "sort", "A copy sorted along an axis, always stably. NaN counts as greatest.");
  def_sort<argsort>(module, tensor, "argsort", "The indices that sort along an axis, always stably.");
  module
      .def(
          "top_k",
          [](const Tensor& x, std::int64_t k, std::int64_t axis, bool largest) {
            const auto [values, indices] = top_k(x, k, axis, {largest});
            return named_tuple("TopKResult", values, indices);
          },
          "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true,
          nb::sig("def top_k(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> tenslet._results.TopKResult"),
          "The k greatest or least elements along an axis, best first, and their indices. Of equals the first wins.")
      .def(
          "searchsorted",
          [](const Tensor& x1, OperandArgument x2, std::string_view side, std::optional<Tensor> sorter) {
            const bool is_list = PyList_Check(x2.object.ptr()) || PyTuple_Check(x2.object.ptr());
            return searchsorted(x1,
                                is_list && !is_inexact(x1.dtype())
                                    ? following(x2.object, to_exact_tensor(x2.object), &x1)
                                    : x2.beside(&x1),
                                {side_named(side), std::move(sorter)});
          },
          nb::arg(), nb::arg(), nb::kw_only(), "side"_a = "left", "sorter"_a = nb::none(),
          nb::sig("def searchsorted(x1: Tensor, x2: _Operand, /, *, side: typing.Literal['left', 'right'] = 'left', "
                  "sorter: Tensor | None = None) -> Tensor"),
          "The indices at which inserting x2 keeps the vector x1 ascending. `sorter` holds indices that sort x1.");
  bind_sets(module);
}

}  // namespace tenslet::python
