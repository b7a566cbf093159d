#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/detail/nb_list.h>

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "tenslet/tensor.h"

// How Python values become the arguments of Tenslet's functions. The names in the signatures that start with an
// underscore are defined in stub_patterns.txt.

namespace tenslet::python {

namespace nb = nanobind;

/// The Python class of Tensor.
inline PyTypeObject* tensor_type = nullptr;

/// The tensor in a Python object, or null if it is something else.
inline Tensor* tensor_in(nb::handle object) {
  const bool is_tensor = PyObject_TypeCheck(object.ptr(), tensor_type) != 0 && nb::inst_ready(object);
  return is_tensor ? nb::inst_ptr<Tensor>(object) : nullptr;
}

/// A new Python object for a tensor. It skips the lookup of the class that `nb::cast` makes.
inline nb::object from_tensor(Tensor tensor) {
  nb::object object = nb::inst_alloc(tensor_type);
  std::construct_at(nb::inst_ptr<Tensor>(object), std::move(tensor));
  nb::inst_mark_ready(object);
  return object;
}

/// Each gives false, or nothing, if the object is of another kind. An integer too large for 64 bits is clamped, so that
/// the op reports it as out of range.
bool to_integer(nb::handle object, std::int64_t& value) noexcept;
bool to_shape(nb::handle object, Shape& shape) noexcept;
std::optional<DType> to_dtype(nb::handle object) noexcept;
/// A Python or NumPy number. Throws DTypeError for an integer that no dtype holds, unless `as_float` is set.
std::optional<Scalar> to_scalar(nb::handle object, bool as_float = false);

bool is_numpy_scalar(nb::handle object);
/// Whether `to_tensor` is meant for the object: an array, a list or a tuple.
bool is_array_like(nb::handle object) noexcept;
/// `asarray`.
Tensor to_tensor(nb::handle object, std::optional<DType> dtype = std::nullopt, std::optional<bool> copy = std::nullopt);

/// Nested lists in an inexact `dtype` or, if that is real and they hold complex numbers, in its complex counterpart.
Tensor to_tensor_beside(nb::handle lists, DType dtype);

/// Lists and other libraries' arrays in host memory follow the tensor that they are used with. This is `tensor`, which
/// was made from `object`, on that one's device.
Tensor following(nb::handle object, Tensor tensor, const Tensor* leader);

/// The same for several operands, which follow the first that is off the CPU.
TensorList following(std::span<PyObject* const> objects, TensorList tensors);

/// Operands that are to be combined. Lists and numbers take the dtype of the floating or complex arrays among them.
TensorList to_tensors(std::span<PyObject* const> objects);

/// `asarray`, but with Python's floats and complex numbers in double precision, for where no tensor gives them a dtype.
Tensor to_exact_tensor(nb::handle object);

/// A tensor, a number, or anything array-like; nothing for any other object. Beside a floating tensor, a list takes its
/// dtype, so that Python's floats are not rounded to float32 on the way. Beside none, a NumPy scalar keeps its own.
std::optional<Operand> to_operand(nb::handle object, const Tensor* beside);

nb::handle from_dtype(DType dtype);
nb::object from_scalar(const Scalar& scalar);
nb::tuple from_shape(const Shape& shape);

/// An `axis` argument, where None stands for all.
AxisSelection selected(const std::optional<Axes>& axis);

/// An argument that is converted inside the call, where an error can say what is wrong with it.
struct OperandArgument {
  nb::handle object;

  Operand beside(const Tensor* other) const;
  Operand beside(const OperandArgument& other) const { return beside(tensor_in(other.object)); }
  /// The same, with a number as a tensor of the dtype that it takes beside the other.
  Tensor tensor_beside(const Tensor& other) const;
};

struct ScalarArgument {
  nb::handle object;

  Scalar for_dtype(std::optional<DType> dtype) const;
  operator Scalar() const { return for_dtype(std::nullopt); }
};

/// A Device, a Target, or a text such as "cuda:0".
struct DeviceArgument {
  nb::handle object;

  operator Device() const;
};
using OptionalDevice = std::optional<DeviceArgument>;

/// The extents of `x.reshape(2, 3)`, or of `x.reshape((2, 3))`.
Shape shape_from_arguments(std::string_view op, std::span<PyObject* const> arguments);

/// Wraps a function of two tensors and some options, so that its operands go through `to_tensors`.
template <class... Options>
auto on_pair(Tensor (*function)(const Tensor&, const Tensor&, Options...)) {
  return [function](OperandArgument x1, OperandArgument x2, Options... options) {
    const TensorList pair = to_tensors(std::array{x1.object.ptr(), x2.object.ptr()});
    return function(pair[0], pair[1], options...);
  };
}

/// Borrowed references. The stable ABI hides the array that a tuple holds them in.
using Items = detail::SmallVector<PyObject*, 8>;

inline Items items_of(nb::handle tuple) {
  Items items;
  for (Py_ssize_t index = 0; index < NB_TUPLE_GET_SIZE(tuple.ptr()); ++index)
    items.push_back(NB_TUPLE_GET_ITEM(tuple.ptr(), index));
  return items;
}

}  // namespace tenslet::python

namespace nanobind::detail {

template <>
struct type_caster<tenslet::DType> {
  NB_TYPE_CASTER(tenslet::DType, io_name("_DType", "DType"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const auto dtype = tenslet::python::to_dtype(source);
    value = dtype.value_or(tenslet::DType::float32);
    return dtype.has_value();
  }

  static handle from_cpp(tenslet::DType dtype, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return tenslet::python::from_dtype(dtype).inc_ref();
  }
};

template <>
struct type_caster<tenslet::Shape> {
  NB_TYPE_CASTER(tenslet::Shape, io_name("_Shape", "tuple[int, ...]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return tenslet::python::to_shape(source, value);
  }

  static handle from_cpp(const tenslet::Shape& shape, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return tenslet::python::from_shape(shape).release();
  }
};

template <>
struct type_caster<tenslet::python::OperandArgument> {
  NB_TYPE_CASTER(tenslet::python::OperandArgument, const_name("_Operand"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};

template <>
struct type_caster<tenslet::python::ScalarArgument> {
  NB_TYPE_CASTER(tenslet::python::ScalarArgument, const_name("_Scalar"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};

template <>
struct type_caster<tenslet::python::DeviceArgument> {
  NB_TYPE_CASTER(tenslet::python::DeviceArgument, const_name("_Device"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return PyUnicode_Check(source.ptr()) || isinstance<tenslet::Device>(source) ||
           isinstance(source, type<tenslet::Target>());
  }
};

// nanobind's own casters end the process if memory runs out in them, so these two allocate first.

template <>
struct type_caster<tenslet::Tensor> : type_caster_base<tenslet::Tensor> {
  using type_caster_base::from_cpp;

  static handle from_cpp(tenslet::Tensor&& tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      return tenslet::python::from_tensor(std::move(tensor)).release();
    } catch (const std::exception&) {
      return PyErr_NoMemory();
    }
  }
};

template <>
struct type_caster<tenslet::TensorList> : list_caster<tenslet::TensorList, tenslet::Tensor> {
  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) {
    if (PyList_Check(source.ptr()) || PyTuple_Check(source.ptr()))
      value.reserve(static_cast<std::size_t>(Py_SIZE(source.ptr())));
    return list_caster::from_python(source, flags, cleanup);
  }
};

}  // namespace nanobind::detail
