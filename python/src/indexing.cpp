// Python's subscripts, and the functions that index by tensors.

#include "tenslet/indexing.h"
#include "base/fail.h"
#include "bindings.h"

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

void read_slice(Slice& slice, nb::handle object) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(object.ptr(), &start, &stop, &step) != 0) {
    // The slower way gives Tenslet's own error.
    PyErr_Clear();
    return read_slice(slice, object.attr("start"), object.attr("stop"), object.attr("step"));
  }
  // These values stand for None.
  if (start != (step > 0 ? 0 : PY_SSIZE_T_MAX)) slice.start = start;
  if (stop != (step > 0 ? PY_SSIZE_T_MAX : PY_SSIZE_T_MIN)) slice.stop = stop;
  slice.step = step;
}

/// Returns false, and appends nothing, for an item that is not part of a basic index.
bool append_basic(Index& items, nb::handle item) {
  std::int64_t position = 0;
  if (PySlice_Check(item.ptr())) {
    read_slice(std::get<Slice>(items.emplace_back(std::in_place_type<Slice>)), item);
  } else if (item.is_none()) {
    items.emplace_back(newaxis);
  } else if (item.is(Py_Ellipsis)) {
    items.emplace_back(ellipsis);
  } else if ((PyLong_CheckExact(item.ptr()) ||
              (!PyBool_Check(item.ptr()) && (!is_array_like(item) || is_numpy_scalar(item)))) &&
             to_integer(item, position)) {
    // A bool is a mask, and a rank-0 array is an advanced index that copies, so neither counts as an integer.
    items.emplace_back(position);
  } else {
    return false;
  }
  return true;
}

/// An empty list has no dtype of its own, and counts as integers.
Tensor to_indices(nb::handle object) {
  const Tensor indices = to_tensor(object);
  return indices.size() == 0 && (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()))
             ? indices.astype(DType::int64)
             : indices;
}

Items items_in(PyObject* key) { return PyTuple_Check(key) ? items_of(key) : Items{key}; }

Subscripts to_subscripts(PyObject* key) {
  Subscripts subscripts;
  for (const nb::handle item : items_in(key)) {
    if (Index basic; append_basic(basic, item)) {
      subscripts.emplace_back(basic[0]);
    } else if (PyBool_Check(item.ptr()) || PyRange_Check(item.ptr()) || is_array_like(item)) {
      subscripts.emplace_back(to_indices(item));
    } else {
      fail<IndexError>("index: expected integers, slices, None, ..., or arrays of integers or bools, got {}",
                       nb::inst_name(item).c_str());
    }
  }
  return subscripts;
}

Tensor get_item(const Tensor& self, nb::handle handle) {
  PyObject* const key = handle.ptr();
  Index items;
  for (const nb::handle item : items_in(key)) {
    if (!append_basic(items, item)) return index_get(self, to_subscripts(key));
  }
  return self.index(items);
}

PyObject* subscript(PyObject* self, PyObject* key) noexcept {
  return call_directly(self, [key](const Tensor& x) { return get_item(x, key); });
}

/// Makes a tensor a sequence, which `iter` and `reversed` ask for.
PyObject* item_at(PyObject* self, Py_ssize_t position) noexcept {
  return call_directly(self, [position](const Tensor& x) { return get_item(x, nb::int_(position)); });
}

/// Lists take the destination's dtype, so that nothing in them is rounded on the way.
Operand written(const Tensor& destination, OperandArgument value) {
  const bool is_list = PyList_Check(value.object.ptr()) || PyTuple_Check(value.object.ptr());
  if (is_list) return following(value.object, to_tensor(value.object, destination.dtype()), &destination);
  if (destination.device() == Device() || !is_floating(destination.dtype()) || tensor_in(value.object) != nullptr ||
      !is_array_like(value.object))
    return value.beside(&destination);
  // An array's floats are rounded before they move, since the device may lack float64.
  const Tensor array = to_tensor(value.object);
  return following(value.object, is_floating(array.dtype()) ? array.astype(destination.dtype()) : array, &destination);
}

template <Tensor (*update)(const Tensor&, const Tensor&, Operand, std::int64_t)>
Tensor updating(const Tensor& x, OperandArgument indices, OperandArgument values, std::int64_t axis) {
  return update(x, to_indices(indices.object), values.beside(&x), axis);
}

template <auto read, class Axis>
Tensor reading(const Tensor& x, OperandArgument indices, Axis axis) {
  return read(x, to_indices(indices.object), axis);
}

void bind_subscripts(TensorClass& tensor) {
  tensor
      .def(
          "__setitem__",
          [](const Tensor& self, nb::handle key, OperandArgument value) {
            index_put(self, to_subscripts(key.ptr()), written(self, value));
          },
          nb::arg().none(), nb::arg())
      .def(
          "assign", [](Tensor self, OperandArgument value) { self.assign(written(self, value)); }, "value"_a,
          "Overwrites the elements with `value`, broadcast and converted.")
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
          "A view of `start:stop:step` along one axis.");
}

}  // namespace

void add_subscript_slots(Slots& slots) {
  slots.push_back({Py_mp_subscript, reinterpret_cast<void*>(subscript)});
  slots.push_back({Py_sq_item, reinterpret_cast<void*>(item_at)});
}

void bind_indexing(nb::module_& module, TensorClass& tensor) {
  bind_subscripts(tensor);
  def_with_method(module, tensor, "take", reading<take, std::optional<std::int64_t>>, "indices"_a,
                  "axis"_a = nb::none(), "The slices at integer indices along an axis or, with None, of x flattened.");
  def_with_method(
      module, tensor, "nonzero", [](const Tensor& x) { return to_tuple(nonzero(x)); },
      "For each axis, the positions of the elements that are not zero.");
  module
      .def("take_along_axis", reading<take_along_axis, std::int64_t>, "x"_a, "indices"_a, "axis"_a = -1,
           "x[i, indices[i, j]], for axis 1. The other axes broadcast.")
      .def(
          "put_along_axis",
          [](const Tensor& x, OperandArgument indices, OperandArgument values, std::int64_t axis) {
            put_along_axis(x, to_indices(indices.object), written(x, values), axis);
          },
          "x"_a, "indices"_a, "values"_a, "axis"_a = -1, "Writes to the elements that `take_along_axis` reads.")
      .def("gather", reading<gather, std::int64_t>, "x"_a, "indices"_a, "axis"_a,
           "x[i, indices[i, j]], for axis 1. Nothing broadcasts, and the indices may be shorter than x.")
      .def("scatter", updating<scatter>, "x"_a, "indices"_a, "values"_a, "axis"_a,
           "A copy of x with values stored in the elements that `gather` reads; the last of repeats wins.")
      .def("scatter_add", updating<scatter_add>, "x"_a, "indices"_a, "values"_a, "axis"_a,
           "A copy of x with values added to the elements that `gather` reads.")
      .def("index_add", updating<index_add>, "x"_a, "indices"_a, "values"_a, "axis"_a = 0,
           "A copy of x with values added to the slices that `take` reads.")
      .def(
          "bincount",
          [](OperandArgument x, const std::optional<Tensor>& weights, std::int64_t minlength) {
            return bincount(to_indices(x.object), {weights, minlength});
          },
          "x"_a, "weights"_a = nb::none(), "minlength"_a = 0,
          "How often each integer from 0 up occurs, or the sum of its weights.")
      .def(
          "one_hot",
          [](OperandArgument x, std::optional<std::int64_t> num_classes, std::optional<DType> dtype) {
            return one_hot(to_indices(x.object), num_classes, dtype.value_or(DType::int64));
          },
          "x"_a, "num_classes"_a = nb::none(), "dtype"_a = nb::none(),
          "Adds a last axis with 1 at each integer of x, and 0 elsewhere; int64 by default.");
}

}  // namespace tenslet::python
