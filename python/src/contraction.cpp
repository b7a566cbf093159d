#include "tenslet/contraction.h"

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

Tensor tensordot_either(const Tensor& x1, const Tensor& x2, nb::handle axes) {
  if (std::int64_t count = 0; to_integer(axes, count)) return tensordot(x1, x2, count);
  Axes first;
  Axes second;
  const bool is_pair = (nb::isinstance<nb::tuple>(axes) || nb::isinstance<nb::list>(axes)) && nb::len(axes) == 2;
  if (!is_pair || !to_shape(nb::object(axes[0]), first) || !to_shape(nb::object(axes[1]), second)) {
    detail::fail<DTypeError>("tensordot: expected a count or a pair of lists of axes, got {}", nb::repr(axes).c_str());
  }
  return tensordot(x1, x2, first, second);
}

Tensor einsum_of(std::string_view subscripts, const nb::args& operands) {
  return einsum(subscripts, to_tensors(items_of(operands)));
}

}  // namespace

void bind_contraction(nb::module_& module) {
  module
      .def("tensordot", on_pair(tensordot_either), "x1"_a, "x2"_a, "axes"_a = 2,
           nb::sig("def tensordot(x1: Tensor, x2: Tensor, axes: int | Sequence[_Shape] = 2) -> Tensor"),
           "Contracts the last `axes` axes of x1 with the first of x2, or the axes in a pair of lists.")
      .def("vecdot", on_pair(vecdot), "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
           "The sum of conj(x1) * x2 along an axis. The other axes broadcast.")
      .def("einsum", einsum_of, "subscripts"_a, "operands"_a,
           nb::sig("def einsum(subscripts: str, *operands: _Operand) -> Tensor"),
           R"(Einstein summation with NumPy's subscripts, such as "...ij,jk->...ik", through matmul.)");
}

}  // namespace tenslet::python
