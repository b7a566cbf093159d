// Pickling. Pickles must stay readable by later releases, so the state carries a version number.

#include <cstring>
#include <memory>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "layout/shape.h"
#include "sharing.h"

namespace tenslet::python {
namespace {

using detail::fail;

/// The state is this number, the dtype's name, the shape, the little-endian elements in row-major order,
/// `requires_grad`, and the attributes of a subclass or None.
constexpr std::int64_t state_version = 1;
constexpr std::size_t state_size = 6;

/// The first protocol that can pass a buffer without copying it.
constexpr int buffer_protocol = 5;

nb::object elements_of(const Tensor& tensor, int protocol) {
  const Tensor bytes = as_bytes(tensor.detach().cpu().contiguous());
  if (protocol >= buffer_protocol) return nb::module_::import_("pickle").attr("PickleBuffer")(from_tensor(bytes));
  return nb::bytes(detail::elements_of(bytes).data, static_cast<std::size_t>(bytes.size()));
}

nb::tuple reduce(nb::pointer_and_handle<Tensor> self, int protocol) {
  const Tensor& tensor = *self.p;
  const nb::tuple state =
      nb::make_tuple(state_version, to_string(tensor.dtype()), tensor.shape(), elements_of(tensor, protocol),
                     tensor.requires_grad(), nb::getattr(self.h, "__dict__", nb::none()));
  return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"), nb::make_tuple(self.h.type()), state);
}

/// Borrows a writable out-of-band buffer (pickle protocol 5). An in-band one arrives as a bytearray and is copied,
/// since autograd and compiled plans cannot detect writes to borrowed memory.
Tensor from_elements(nb::handle elements, DType dtype, const Shape& shape) {
  const Tensor bytes = borrow_bytes(elements);
  if (bytes.size() != detail::checked_size("unpickle", shape) * itemsize(dtype))
    fail<FormatError>("unpickle: expected the elements of {} of shape {}, got {} bytes", dtype, shape, bytes.size());
  if (bytes.size() == 0) return empty(shape, dtype);
  const auto alignment = static_cast<std::uintptr_t>(detail::alignment_of(dtype));
  if (!bytes.is_read_only() && !PyByteArray_CheckExact(elements.ptr()) &&
      reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment == 0)
    return borrow(bytes.data(), dtype, shape, {.owner = std::make_shared<Tensor>(bytes)});
  Tensor result = empty(shape, dtype, Device());
  std::memcpy(detail::impl_of(result).raw.data, bytes.data(), static_cast<std::size_t>(bytes.size()));
  return result;
}

void restore(nb::pointer_and_handle<Tensor> self, const nb::tuple& state) {
  std::int64_t version = 0;
  if (state.size() > 0 && to_integer(state[0], version) && version > state_version) {
    fail<FormatError>("unpickle: expected a tensor of version {}, got {}, which needs a later release of Tenslet",
                      state_version, version);
  }
  Shape shape;
  const std::optional<DType> dtype = state.size() == state_size ? to_dtype(state[1]) : std::nullopt;
  if (version != state_version || !dtype || !to_shape(state[2], shape) || PyObject_CheckBuffer(state[3].ptr()) == 0)
    fail<FormatError>("unpickle: expected a version, a dtype, a shape, elements, requires_grad and attributes");

  Tensor tensor = requiring_grad(from_elements(state[3], *dtype, shape), state[4].is(nb::handle(Py_True)));
  if (!state[5].is_none()) self.h.attr("__dict__").attr("update")(state[5]);
  std::construct_at(self.p, std::move(tensor));
}

}  // namespace

void bind_pickling(nb::module_& module, TensorClass& tensor) {
  tensor.def("__reduce_ex__", reduce, nb::sig("def __reduce_ex__(self, protocol: SupportsIndex, /) -> tuple[Any, ...]"))
      .def("__setstate__", restore, nb::sig("def __setstate__(self, state: tuple[Any, ...], /) -> None"));
  nb::borrow<nb::class_<Generator>>(module.attr("Generator"))
      .def(
          "__reduce__",
          [](const Generator& self) {
            return nb::make_tuple(nb::type<Generator>(), nb::make_tuple(self.seed(), self.draws()));
          },
          nb::sig("def __reduce__(self) -> tuple[Any, ...]"));
}

}  // namespace tenslet::python
