// Views and copies.

#include "bindings.h"
#include "core/transfer.h"

namespace tenslet::python {
namespace {

Tensor flip_axes(const Tensor& x, const std::optional<Axes>& axis) { return axis ? x.flip(*axis) : x.flip(); }

Tensor convert(const Tensor& x, DType dtype, bool copy, OptionalDevice device) {
  if (device && Device(*device) != x.device()) return detail::converted(x, dtype, *device);
  return copy && dtype == x.dtype() ? x.copy() : x.astype(dtype);
}

Tensor reshape_function(const Tensor& x, const Shape& shape, std::optional<bool> copy) {
  if (!copy) return x.reshape(shape);
  return *copy ? x.copy().reshape(shape) : x.view(shape);
}

template <Tensor (Tensor::*method)(const Shape&) const>
PyMethodDef definition_of{};

template <Tensor (Tensor::*method)(const Shape&) const>
PyObject* with_extents(PyObject* self, PyObject* const* arguments, Py_ssize_t count) noexcept {
  return call_directly(self, [&](const Tensor& x) {
    return (x.*
            method)(shape_from_arguments(definition_of<method>.ml_name, {arguments, static_cast<std::size_t>(count)}));
  });
}

/// Binds a method that takes `*extents`. stub_patterns.txt has its signature.
template <Tensor (Tensor::*method)(const Shape&) const>
void def_with_extents(TensorClass& tensor, const char* name, const char* doc) {
  definition_of<method> = {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(with_extents<method>)),
                           METH_FASTCALL, doc};
  tensor.attr(name) = nb::steal(PyDescr_NewMethod(tensor_type, &definition_of<method>));
}

}  // namespace

void bind_views(nb::module_& module, TensorClass& tensor) {
  def_with_extents<&Tensor::view>(
      tensor, "view",
      "view($self, /, *shape)\n--\n\nThe same elements in row-major order, never copied; one extent may be -1.");
  def_with_extents<&Tensor::reshape>(tensor, "reshape",
                                     "reshape($self, /, *shape)\n--\n\nAs `view`, but copies when it must.");
  def_with_extents<&Tensor::permute>(tensor, "permute",
                                     "permute($self, /, *axes)\n--\n\nA view with the axes reordered.");
  tensor
      .def("flatten", &Tensor::flatten, nb::arg("start_axis") = 0, nb::arg("end_axis") = -1,
           "Merges the axes from `start_axis` to `end_axis`, as `reshape` does.")
      .def(
          "squeeze",
          [](const Tensor& self, std::optional<std::int64_t> axis) {
            return axis ? self.squeeze(*axis) : self.squeeze_all();
          },
          "axis"_a = nb::none(), "A view without the axis if its extent is 1; with no axis, the same as `squeeze_all`.")
      .def("squeeze_all", &Tensor::squeeze_all, "A view without any axis of extent 1.")
      .def("unsqueeze", &Tensor::unsqueeze, "axis"_a, "A view with one more axis, of extent 1.")
      .def("transpose", &Tensor::transpose, "first"_a, "second"_a, "A view with two axes swapped.")
      .def("swap_axes", &Tensor::swap_axes, "first"_a, "second"_a, "The same as `transpose`.")
      .def("t", &Tensor::t, "A view with the order of all axes reversed.")
      .def_prop_ro("T", &Tensor::t, "A view with the order of all axes reversed.")
      .def_prop_ro("mT", matrix_transpose, "A view with the last two axes swapped.")
      .def("select", &Tensor::select, "axis"_a, "index"_a, "A view of one position along an axis, without that axis.")
      .def("unfold", &Tensor::unfold, "axis"_a, "size"_a, "step"_a = 1,
           "A view of windows, with the window axis right after `axis`.")
      .def("sliding_window", &Tensor::sliding_window, "axis"_a, "size"_a, "step"_a = 1,
           "A view of windows, with the window axis last.")
      .def("diagonal", &Tensor::diagonal, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1,
           "A view of the diagonal of two axes, as the last axis.")
      .def("as_strided", &Tensor::as_strided, "shape"_a, "strides"_a, "offset"_a = nb::none(),
           "Any view of the same storage. Strides and the offset count elements, and are checked against its bounds.")
      .def("contiguous", &Tensor::contiguous, "This tensor if it is row-major, and otherwise a row-major copy.")
      .def("copy", &Tensor::copy, "A row-major copy.");

  def_with_method(module, tensor, "flip", flip_axes, "axis"_a = nb::none(),
                  "A view reversed along the axes; by default, along all.");
  def_with_method(module, tensor, "broadcast_to", broadcast_to, "shape"_a,
                  "A view that repeats the elements, with stride 0.");
  def_with_method(module, tensor, "astype", convert, "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none(),
                  "A converted copy. Floats saturate into integers. With `copy=False`, a tensor that has the dtype is "
                  "returned as it is.");
  module
      .def("reshape", reshape_function, "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
           "A view if one is possible, and otherwise a copy.")
      .def("permute_dims", permute_dims, "x"_a, "axes"_a, "A view with the axes reordered.")
      .def("matrix_transpose", matrix_transpose, "x"_a, "A view with the last two axes swapped.")
      .def("expand_dims", expand_dims, "x"_a, "axis"_a = 0, "A view with one more axis, of extent 1.")
      .def("squeeze", squeeze, "x"_a, "axis"_a,
           "A view without the axes. Unlike the method, it raises if an extent is not 1.")
      .def(
          "broadcast_shapes",
          [](const nb::args& shapes) {
            Shape result;
            for (const nb::handle shape : shapes)
              result = broadcast_shapes(result, shape_from_arguments("broadcast_shapes", std::array{shape.ptr()}));
            return result;
          },
          nb::sig("def broadcast_shapes(*shapes: _Shape) -> tuple[int, ...]"),
          "The shape that the shapes broadcast to.");
}

}  // namespace tenslet::python
