// Views, copies and indexing.

#include "base/fail.h"
#include "bindings.h"
#include "core/tensor_impl.h"

namespace tenslet::python {
namespace {

using detail::fail;

std::int64_t slice_integer(nb::handle bound) {
  std::int64_t value = 0;
  if (!to_integer(bound, value))
    fail<DTypeError>("index: expected integers or None in a slice, got {}", nb::inst_name(bound).c_str());
  return value;
}

void read_slice(Slice& slice, nb::handle start, nb::handle stop, nb::handle step) {
  if (!start.is_none()) slice.start = slice_integer(start);
  if (!stop.is_none()) slice.stop = slice_integer(stop);
  if (!step.is_none()) slice.step = slice_integer(step);
}

void append_item(Index& items, nb::handle item) {
  std::int64_t position = 0;
  if (PySlice_Check(item.ptr())) {
    const auto* const slice = reinterpret_cast<const PySliceObject*>(item.ptr());
    read_slice(std::get<Slice>(items.emplace_back(std::in_place_type<Slice>)), slice->start, slice->stop, slice->step);
  } else if (item.is_none()) {
    items.emplace_back(newaxis);
  } else if (item.is(Py_Ellipsis)) {
    items.emplace_back(ellipsis);
  } else if (!PyBool_Check(item.ptr()) && to_integer(item, position)) {
    // A bool would be a mask in NumPy, so it must not pass for 0 or 1.
    items.emplace_back(position);
  } else {
    fail<IndexError>("index: expected integers, slices, None or ..., got {}; use take for an array of indices",
                     nb::inst_name(item).c_str());
  }
}

Tensor get_item(const Tensor& self, nb::handle key) {
  Index items;
  if (PyTuple_Check(key.ptr())) {
    for (const nb::handle item : items_of(key)) append_item(items, item);
  } else {
    append_item(items, key);
  }
  return self.index(items);
}

/// Lists take the destination's dtype, so that their Python floats are not rounded to float32 on the way.
void assign(Tensor destination, nb::handle value) {
  const bool is_list = PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
  destination.assign(is_list ? to_tensor(value, destination.dtype()) : OperandArgument{value}.beside(&destination));
}

Tensor flip_axes(const Tensor& x, const std::optional<Axes>& axis) { return axis ? x.flip(*axis) : x.flip(); }

Tensor convert(const Tensor& x, DType dtype, bool copy) {
  return copy && dtype == x.dtype() ? x.copy() : x.astype(dtype);
}

Tensor reshape_function(const Tensor& x, const Shape& shape, std::optional<bool> copy) {
  if (!copy) return x.reshape(shape);
  return *copy ? x.copy().reshape(shape) : x.view(shape);
}

/// Calls a view straight from the interpreter. A view costs less than nanobind's dispatch does, so the commonest skip
/// it.
template <class Make>
PyObject* call_directly(PyObject* self, Make make) noexcept {
  try {
    if (!nb::inst_ready(self)) detail::TensorAccess::throw_undefined();
    return from_tensor(make(*nb::inst_ptr<Tensor>(self))).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

PyObject* subscript(PyObject* self, PyObject* key) noexcept {
  return call_directly(self, [key](const Tensor& x) { return get_item(x, key); });
}

template <Tensor (Tensor::*method)(const Shape&) const>
PyObject* with_extents(PyObject* self, PyObject* const* arguments, Py_ssize_t count) noexcept {
  return call_directly(self, [&](const Tensor& x) {
    return (x.*method)(shape_from_arguments("shape", {arguments, static_cast<std::size_t>(count)}));
  });
}

/// Binds a method that takes `*extents`. stub_patterns.txt has its signature.
template <Tensor (Tensor::*method)(const Shape&) const>
void def_with_extents(TensorClass& tensor, const char* name, const char* doc) {
  static PyMethodDef definition{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(with_extents<method>)),
                                METH_FASTCALL, doc};
  tensor.attr(name) = nb::steal(PyDescr_NewMethod(tensor_type, &definition));
}

}  // namespace

void bind_views(nb::module_& module, TensorClass& tensor) {
  def_with_extents<&Tensor::view>(tensor, "view",
                                  "The same elements in row-major order, never copied; one extent may be -1.");
  def_with_extents<&Tensor::reshape>(tensor, "reshape", "As `view`, but copies when it must.");
  def_with_extents<&Tensor::permute>(tensor, "permute", "A view with the axes reordered.");
  tensor.def("__getitem__", get_item, nb::arg().none())
      .def(
          "__setitem__",
          [](const Tensor& self, nb::handle key, OperandArgument value) { assign(get_item(self, key), value.object); },
          nb::arg().none(), nb::arg())
      .def(
          "assign", [](const Tensor& self, OperandArgument value) { assign(self, value.object); }, "value"_a,
          "Overwrites the elements with `value`, broadcast and converted.")
      .def("flatten", &Tensor::flatten, "`reshape(-1)`.")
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
      .def(
          "slice",
          [](const Tensor& self, std::int64_t axis, nb::handle start, nb::handle stop, nb::handle step) {
            Slice slice;
            read_slice(slice, start, stop, step);
            return self.slice(axis, slice.start, slice.stop, slice.step);
          },
          "axis"_a, "start"_a = nb::none(), "stop"_a = nb::none(), "step"_a.none() = 1,
          nb::sig("def slice(self, axis: int, start: int | None = None, stop: int | None = None, step: int | None = 1) "
                  "-> Tensor"),
          "A view of `start:stop:step` along one axis.")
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

  // `__getitem__` stays, for the stub and for explicit calls.
  tensor_type->tp_as_mapping->mp_subscript = subscript;

  def_with_method(module, tensor, "flip", flip_axes, "axis"_a = nb::none(),
                  "A view reversed along the axes; by default, along all.");
  def_with_method(module, tensor, "broadcast_to", broadcast_to, "shape"_a,
                  "A view that repeats the elements, with stride 0.");
  def_with_method(module, tensor, "astype", convert, "dtype"_a, nb::kw_only(), "copy"_a = true,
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
