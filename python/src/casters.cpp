#include "casters.h"

#include <algorithm>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "tenslet/creation.h"

namespace tenslet::python {
namespace {

using detail::fail;

bool has_no_dtype(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         PyFloat_CheckExact(object.ptr()) || PyComplex_CheckExact(object.ptr());
}

Scalar from_python_integer(nb::handle object, bool as_float) {
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  const unsigned long long large = PyLong_AsUnsignedLongLong(object.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  if (!as_float) fail<DTypeError>("scalar: the integer is out of range for every integer dtype; pass a float");
  return static_cast<double>(nb::float_(object));
}

}  // namespace

bool is_numpy_scalar(nb::handle object) {
  if (PyFloat_CheckExact(object.ptr()) || PyComplex_CheckExact(object.ptr()) || PyLong_Check(object.ptr()))
    return false;
  // If NumPy has not been imported, nothing can be one of its scalars.
  const nb::handle numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
  return numpy.is_valid() && nb::isinstance(object, numpy.attr("generic"));
}

bool to_integer(nb::handle object, std::int64_t& value) noexcept {
  if (PyLong_CheckExact(object.ptr())) {
    int overflow = 0;
    value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return true;
  }
  if (PyIndex_Check(object.ptr()) == 0) return false;
  value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value != -1 || PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  return false;
}

bool to_shape(nb::handle object, Shape& shape) noexcept {
  shape.clear();
  if (std::int64_t extent = 0; to_integer(object, extent)) {
    shape.push_back(extent);
    return true;
  }
  if (PySequence_Check(object.ptr()) == 0 || nb::isinstance<nb::str>(object)) return false;
  const nb::object items = nb::steal(PySequence_Tuple(object.ptr()));
  if (!items.is_valid()) {
    PyErr_Clear();
    return false;
  }
  for (const nb::handle item : items_of(items)) {
    if (!to_integer(item, shape.emplace_back())) return false;
  }
  return true;
}

std::optional<Scalar> to_scalar(nb::handle object, bool as_float) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return from_python_integer(object, as_float);
  if (PyComplex_Check(object.ptr()))
    return std::complex(PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr()));
  if (!is_numpy_scalar(object) || !to_dtype(object.type())) return std::nullopt;
  return to_scalar(object.attr("item")());
}

bool is_array_like(nb::handle object) noexcept {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || nb::hasattr(object, "__array__") ||
         nb::hasattr(object, "__dlpack__");
}

Tensor following(nb::handle object, Tensor tensor, const Tensor* leader) {
  const bool stays =
      leader == nullptr || tensor_in(object) != nullptr || detail::is_off_cpu(tensor) || tensor.ndim() == 0;
  return stays ? std::move(tensor) : tensor.to(leader->device());
}

TensorList following(std::span<PyObject* const> objects, TensorList tensors) {
  const auto found = std::ranges::find_if(tensors, detail::is_off_cpu);
  if (found == tensors.end()) return tensors;
  const Tensor leader = *found;
  for (std::size_t index = 0; index < objects.size(); ++index)
    tensors[index] = following(objects[index], tensors[index], &leader);
  return tensors;
}

std::optional<Operand> to_operand(nb::handle object, const Tensor* beside) {
  if (const Tensor* const tensor = tensor_in(object)) return *tensor;
  const bool floating = beside != nullptr && is_inexact(beside->dtype());
  if (beside == nullptr && is_numpy_scalar(object)) return to_tensor(object);
  if (const auto scalar = to_scalar(object, floating)) return *scalar;
  if (floating && (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())))
    return following(object, to_tensor_beside(object, beside->dtype()), beside);
  if (is_array_like(object)) return following(object, to_tensor(object), beside);
  return std::nullopt;
}

TensorList to_tensors(std::span<PyObject* const> objects) {
  TensorList tensors;
  std::optional<DType> common;
  for (const nb::handle object : objects) {
    const Tensor& tensor = tensors.emplace_back(has_no_dtype(object) ? Tensor() : to_tensor(object));
    if (tensor.defined() && is_inexact(tensor.dtype()))
      common = promote_types(common.value_or(tensor.dtype()), tensor.dtype());
  }
  for (std::size_t index = 0; index < objects.size(); ++index) {
    if (!tensors[index].defined())
      tensors[index] = common ? to_tensor_beside(objects[index], *common) : to_tensor(objects[index]);
  }
  return following(objects, std::move(tensors));
}

Tensor to_exact_tensor(nb::handle object) {
  Tensor tensor = to_tensor(object);
  if (!has_no_dtype(object) || !is_inexact(tensor.dtype())) return tensor;
  return to_tensor(object, promote_types(tensor.dtype(), DType::float64));
}

Operand OperandArgument::beside(const Tensor* other) const {
  std::optional<Operand> operand = to_operand(object, other);
  if (!operand)
    fail<DTypeError>("operand: expected a tensor, an array or a number, got {}", nb::inst_name(object).c_str());
  return std::move(*operand);
}

Tensor OperandArgument::tensor_beside(const Tensor& other) const {
  Operand operand = beside(&other);
  if (!operand.is_scalar()) return std::move(operand).tensor();
  return full({}, operand.scalar(), detail::promote_scalar(operand.scalar(), other.dtype()));
}

Scalar ScalarArgument::for_dtype(std::optional<DType> dtype) const {
  if (const Tensor* const tensor = tensor_in(object)) return tensor->item();
  const std::optional<Scalar> scalar = to_scalar(object, dtype && is_inexact(*dtype));
  if (!scalar) fail<DTypeError>("scalar: expected a number, got {}", nb::inst_name(object).c_str());
  return *scalar;
}

nb::object from_scalar(const Scalar& scalar) {
  switch (scalar.dtype()) {
    case DType::boolean: return nb::bool_(scalar.as<bool>());
    case DType::int64: return nb::int_(scalar.as<std::int64_t>());
    case DType::uint64: return nb::int_(scalar.as<std::uint64_t>());
    case DType::complex128: {
      const auto value = scalar.as<std::complex<double>>();
      return nb::steal(PyComplex_FromDoubles(value.real(), value.imag()));
    }
    default: return nb::float_(scalar.as<double>());
  }
}

nb::tuple from_shape(const Shape& shape) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(shape.size())));
  if (!tuple.is_valid()) throw nb::python_error();
  Py_ssize_t position = 0;
  for (const std::int64_t extent : shape) NB_TUPLE_SET_ITEM(tuple.ptr(), position++, nb::int_(extent).release().ptr());
  return tuple;
}

AxisSelection selected(const std::optional<Axes>& axis) { return axis ? AxisSelection(*axis) : all_axes; }

Shape shape_from_arguments(std::string_view op, std::span<PyObject* const> arguments) {
  Shape shape;
  if (arguments.size() == 1 && to_shape(arguments[0], shape)) return shape;
  shape.clear();
  for (const nb::handle argument : arguments) {
    if (!to_integer(argument, shape.emplace_back()))
      fail<DTypeError>("{}: expected integers, or one sequence of them, got {}", op, nb::repr(argument).c_str());
  }
  return shape;
}

}  // namespace tenslet::python
