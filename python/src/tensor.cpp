// The properties of a tensor, and its conversions to Python's own types.

#include "base/fail.h"
#include "bindings.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "core/transfer.h"

namespace tenslet::python {
namespace {

using detail::fail;

nb::object to_list(const RawTensor& tensor, std::size_t axis, std::int64_t offset) {
  if (axis == tensor.shape.size()) {
    return from_scalar(
        Scalar::load(tensor.dtype, static_cast<const std::byte*>(tensor.data) + offset * itemsize(tensor.dtype)));
  }
  nb::object list = nb::steal(PyList_New(tensor.shape[axis]));
  if (!list.is_valid()) throw nb::python_error();
  for (std::int64_t index = 0; index < tensor.shape[axis]; ++index) {
    NB_LIST_SET_ITEM(list.ptr(), index,
                     to_list(tensor, axis + 1, offset + index * tensor.strides[axis]).release().ptr());
  }
  return list;
}

nb::object represent(const Tensor& self) {
  return nb::cast(to_string(self)).attr("replace")("true", "True").attr("replace")("false", "False");
}

std::int64_t length(const Tensor& self) {
  if (self.ndim() == 0) fail<DTypeError>("len: a tensor with no axes has no length, and cannot be iterated over");
  return self.size(0);
}

bool truth(const Tensor& self) {
  if (self.size() != 1) fail<ShapeError>("bool: expected one element, got shape {}; use any or all", self.shape());
  return self.item<bool>();
}

nb::int_ as_index(const Tensor& self) {
  if (!is_integer(self.dtype()) || self.ndim() != 0) {
    fail<DTypeError>("index: expected an integer tensor with no axes, got {} of shape {}", self.dtype(), self.shape());
  }
  return nb::int_(from_scalar(self.item()));
}

}  // namespace

void bind_tensor(TensorClass& tensor) {
  tensor.def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", &Tensor::strides, "The step along each axis, in elements. It may be negative or zero.")
      .def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro(
          "size", [](const Tensor& self) { return self.size(); }, "The number of elements.")
      .def_prop_ro("offset", &Tensor::offset, "Where the first element lies in the storage, in elements.")
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("id", &Tensor::id, "A number that no other tensor has.")
      .def_prop_ro("version", &Tensor::version, "How many times the storage has been written.")
      .def("is_contiguous", &Tensor::is_contiguous, "Whether the elements lie in row-major order with no gaps.")
      .def("is_read_only", &Tensor::is_read_only, "Whether the storage refuses writes.")
      .def("shares_storage", &Tensor::shares_storage, "other"_a, "Whether both tensors are views of the same memory.")
      .def("mark_changed", &Tensor::mark_changed, "Adds one to `version`, as a write by Tenslet does.")
      .def(
          "item", [](const Tensor& self) { return from_scalar(self.item()); }, nb::sig("def item(self) -> Any"),
          "The only element, as a Python number.")
      .def(
          "tolist", [](const Tensor& self) { return to_list(detail::elements_of(detail::on_host(self)), 0, 0); },
          nb::sig("def tolist(self) -> Any"), "The elements as nested lists of Python numbers.")
      .def("__bool__", truth)
      .def("__float__", [](const Tensor& self) { return self.item<double>(); })
      .def(
          "__complex__", [](const Tensor& self) { return from_scalar(self.item<std::complex<double>>()); },
          nb::sig("def __complex__(self) -> complex"))
      .def("__int__", [](const Tensor& self) { return nb::int_(from_scalar(self.item())); })
      .def(
          "__round__",
          [](const Tensor& self, nb::handle digits) {
            return nb::module_::import_("builtins").attr("round")(from_scalar(self.item()), digits);
          },
          "ndigits"_a = nb::none(), nb::sig("def __round__(self, ndigits: int | None = None) -> Any"))
      .def("__index__", as_index)
      .def("__len__", length)
      .def(
          "__iter__",
          [](nb::pointer_and_handle<Tensor> self) {
            length(*self.p);
            return nb::steal(PySeqIter_New(self.h.ptr()));
          },
          nb::sig("def __iter__(self) -> Iterator[Tensor]"))
      .def("__contains__",
           [](const Tensor& self, OperandArgument value) { return any(equal(self, value.beside(&self))).item<bool>(); })
      .def("__hash__", &Tensor::id)
      .def("__repr__", represent, nb::sig("def __repr__(self) -> str"))
      .def(
          "__format__",
          [](const Tensor& self, const nb::str& format) {
            return (nb::len(format) == 0 && self.ndim() > 0 ? represent(self) : from_scalar(self.item()))
                .attr("__format__")(format);
          },
          nb::sig("def __format__(self, format_spec: str, /) -> str"))
      .def("__copy__", [](const Tensor& self) { return requiring_grad(self.detach().copy(), self.requires_grad()); })
      .def("__deepcopy__", [](const Tensor& self, nb::handle /*memo*/) {
        return requiring_grad(self.detach().copy(), self.requires_grad());
      });
}

}  // namespace tenslet::python
