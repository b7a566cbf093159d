#include <functional>

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

using Binary = Tensor (*)(Operand, Operand);
using InPlace = Tensor& (Tensor::*)(Operand);

nb::object not_implemented() { return nb::borrow(Py_NotImplemented); }

template <class Callable>
void def_operator(TensorClass& tensor, const std::string& name, Callable callable) {
  tensor.def(name.c_str(), callable, nb::is_operator(),
             nb::sig(("def " + name + "(self, other: _Operand, /) -> Tensor").c_str()));
}

nb::object apply_operator(Binary function, const Tensor& self, nb::handle other, bool reflected) {
  std::optional<Operand> operand = to_operand(other, &self);
  if (!operand) return not_implemented();
  return from_tensor(reflected ? function(std::move(*operand), self) : function(self, std::move(*operand)));
}

void def_binary(TensorClass& tensor, const std::string& name, Binary function, bool reflected = false) {
  def_operator(tensor, "__" + name + "__", [function, reflected](const Tensor& self, nb::handle other) {
    return apply_operator(function, self, other, reflected);
  });
}

/// An operator as a type slot, which saves a small op the method lookup and dispatch.
template <Binary function>
PyObject* number_slot(PyObject* left, PyObject* right) noexcept {
  try {
    if (const Tensor* const self = tensor_in(left))
      return apply_operator(function, *self, right, false).release().ptr();
    const Tensor* const self = tensor_in(right);
    return (self == nullptr ? not_implemented() : apply_operator(function, *self, left, true)).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

template <class Update>
void def_in_place(TensorClass& tensor, const std::string& name, Update update) {
  def_operator(tensor, "__i" + name + "__", [update](nb::pointer_and_handle<Tensor> self, nb::handle other) {
    std::optional<Operand> operand = to_operand(other, self.p);
    if (!operand) return not_implemented();
    std::invoke(update, *self.p, std::move(*operand));
    return nb::borrow(self.h);
  });
}

void def_arithmetic(TensorClass& tensor, const std::string& name, Binary function, InPlace update) {
  def_binary(tensor, name, function);
  def_binary(tensor, "r" + name, function, true);
  def_in_place(tensor, name, update);
}

Tensor matrix_in(Operand operand) {
  if (operand.is_scalar()) detail::fail<ShapeError>("matmul: expected at least one axis each, got a number");
  return std::move(operand).tensor();
}

Tensor matmul_operands(Operand x1, Operand x2) { return matmul(matrix_in(std::move(x1)), matrix_in(std::move(x2))); }

void multiply_in_place(Tensor& self, Operand other) { self.matmul_in_place(matrix_in(std::move(other))); }

}  // namespace

void add_number_slots(Slots& slots) {
  slots.push_back({Py_nb_add, reinterpret_cast<void*>(number_slot<add>)});
  slots.push_back({Py_nb_subtract, reinterpret_cast<void*>(number_slot<subtract>)});
  slots.push_back({Py_nb_multiply, reinterpret_cast<void*>(number_slot<multiply>)});
  slots.push_back({Py_nb_true_divide, reinterpret_cast<void*>(number_slot<divide>)});
  slots.push_back({Py_nb_matrix_multiply, reinterpret_cast<void*>(number_slot<matmul_operands>)});
}

void bind_operators(TensorClass& tensor) {
  def_in_place(tensor, "add", &Tensor::operator+=);
  def_in_place(tensor, "sub", &Tensor::operator-=);
  def_in_place(tensor, "mul", &Tensor::operator*=);
  def_in_place(tensor, "truediv", &Tensor::operator/=);
  def_arithmetic(tensor, "floordiv", floor_divide, &Tensor::floor_divide_in_place);
  def_arithmetic(tensor, "mod", remainder, &Tensor::operator%=);
  def_arithmetic(tensor, "pow", pow, &Tensor::pow_in_place);
  def_arithmetic(tensor, "and", bitwise_and, &Tensor::operator&=);
  def_arithmetic(tensor, "or", bitwise_or, &Tensor::operator|=);
  def_arithmetic(tensor, "xor", bitwise_xor, &Tensor::operator^=);
  def_arithmetic(tensor, "lshift", bitwise_left_shift, &Tensor::operator<<=);
  def_arithmetic(tensor, "rshift", bitwise_right_shift, &Tensor::operator>>=);
  def_in_place(tensor, "matmul", multiply_in_place);
  def_binary(tensor, "eq", equal);
  def_binary(tensor, "ne", not_equal);
  def_binary(tensor, "lt", less);
  def_binary(tensor, "le", less_equal);
  def_binary(tensor, "gt", greater);
  def_binary(tensor, "ge", greater_equal);
  tensor.def("__neg__", negative)
      .def("__pos__", positive)
      .def("__divmod__",
           [](const Tensor& self, OperandArgument other) {
             return to_tuple({floor_divide(self, other.beside(&self)), remainder(self, other.beside(&self))});
           })
      .def("__rdivmod__",
           [](const Tensor& self, OperandArgument other) {
             return to_tuple({floor_divide(other.beside(&self), self), remainder(other.beside(&self), self)});
           })
      .def("__abs__", static_cast<Tensor (*)(Tensor)>(abs))
      .def("__invert__", bitwise_invert);
}

}  // namespace tenslet::python
