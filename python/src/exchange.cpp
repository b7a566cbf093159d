// Sharing memory through the buffer protocol, and with NumPy.

#include <array>
#include <memory>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "bindings.h"
#include "core/saved.h"
#include "sharing.h"

namespace tenslet::python {
namespace {

using detail::fail;

/// An argument that a function's tensor parameter converts from.
class ArrayLike : public nb::object {
  NB_OBJECT_DEFAULT(ArrayLike, object, "numpy.typing.ArrayLike", is_array_like)
};

/// What a Py_buffer points into.
struct BufferLayout {
  explicit BufferLayout(const Tensor& tensor) : loan(tensor) {}

  detail::Loan loan;
  std::vector<Py_ssize_t> shape;
  std::vector<Py_ssize_t> strides;
};

/// The order that a request for a buffer needs its elements in, or 0 if it takes any strides.
char requested_order(int flags) {
  const auto has = [&](int flag) { return (flags & flag) == flag; };
  if (has(PyBUF_ANY_CONTIGUOUS)) return 'A';
  if (has(PyBUF_F_CONTIGUOUS)) return 'F';
  return has(PyBUF_C_CONTIGUOUS) || !has(PyBUF_STRIDES) ? 'C' : 0;
}

void fill_buffer(const Tensor& tensor, Py_buffer& view, int flags) {
  static constexpr std::array<const char*, detail::dtype_count> formats{"?", "B", "H",     "I", "L", "b",  "h", "i",
                                                                        "l", "e", nullptr, "f", "d", "Zf", "Zd"};
  static_assert(sizeof(long) == 8);
  check_exportable("buffer", tensor);
  if (tensor.dtype() == DType::bfloat16) fail<DTypeError>("buffer: there is no format for bfloat16; use DLPack");
  auto layout = std::make_unique<BufferLayout>(tensor);
  for (const std::int64_t extent : tensor.shape()) layout->shape.push_back(extent);
  for (const std::int64_t stride : tensor.strides()) layout->strides.push_back(stride * itemsize(tensor.dtype()));

  view = {};
  // Some consumers of raw bytes, such as `numpy.ndarray(buffer=...)`, keep using the memory after releasing the buffer.
  view.buf = (flags & PyBUF_FORMAT) != 0 ? layout->loan.data() : layout->loan.for_good();
  view.itemsize = itemsize(tensor.dtype());
  view.len = tensor.size() * view.itemsize;
  view.readonly = is_writable(tensor) ? 0 : 1;
  view.ndim = static_cast<int>(tensor.ndim());
  view.shape = layout->shape.data();
  view.strides = layout->strides.data();
  if ((flags & PyBUF_WRITABLE) != 0 && view.readonly != 0) fail<ArgumentError>("buffer: the tensor is not writable");
  const char order = requested_order(flags);
  if (order != 0 && PyBuffer_IsContiguous(&view, order) == 0)
    fail<ShapeError>("buffer: the tensor is not contiguous; call contiguous() first");

  if ((flags & PyBUF_FORMAT) != 0) view.format = const_cast<char*>(formats[detail::index_of(tensor.dtype())]);
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view.strides = nullptr;
  if ((flags & PyBUF_ND) == 0) {
    view.ndim = 1;
    view.shape = nullptr;
  }
  view.internal = layout.release();
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  try {
    fill_buffer(nb::cast<const Tensor&>(nb::handle(self), false), *view, flags);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
  view->obj = Py_NewRef(self);
  return 0;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) noexcept {
  std::default_delete<BufferLayout>()(static_cast<BufferLayout*>(view->internal));
}

nb::object numpy_bfloat16() {
  try {
    return nb::module_::import_("ml_dtypes").attr("bfloat16");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) throw;
    fail<DTypeError>("numpy: NumPy has no bfloat16; install ml_dtypes, or convert with astype first");
  }
}

nb::object array_over(nb::handle tensor) {
  return nb::module_::import_("numpy").attr("asarray")(nb::handle(&PyMemoryView_Type)(tensor));
}

/// `__array__`. NumPy tries the buffer protocol first and swallows its errors, so the user sees the one raised here.
nb::object to_numpy(nb::pointer_and_handle<Tensor> self, nb::handle dtype, nb::handle copy) {
  check_exportable("numpy", *self.p);
  const nb::object shared =
      self.p->dtype() == DType::bfloat16
          ? array_over(from_tensor(reinterpreted(*self.p, DType::uint16))).attr("view")(numpy_bfloat16())
          : array_over(self.h);
  if (dtype.is_none() || shared.attr("dtype").equal(dtype)) return copy.is(Py_True) ? shared.attr("copy")() : shared;
  if (copy.is(Py_False)) fail<ArgumentError>("numpy: copy=False, but the dtype differs");
  return shared.attr("astype")(dtype);
}

/// `placed`, but with no device named, data from the host goes to the default one, as any creator's result does.
Tensor created(std::string_view op, nb::handle object, Tensor tensor, OptionalDevice device, std::optional<bool> copy) {
  if (device || !copy.value_or(true) || tensor_in(object) != nullptr || tensor.device() != Device())
    return placed(op, std::move(tensor), device, copy);
  return tensor.to(default_device());
}

}  // namespace

void add_buffer_slots(Slots& slots) {
  slots.push_back({Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)});
  slots.push_back({Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)});
}

void bind_exchange(nb::module_& module, TensorClass& tensor) {
  tensor
      .def(
          "__init__", [](Tensor* self, nb::handle obj) { std::construct_at(self, to_tensor(obj)); }, "obj"_a,
          "The same as `asarray(obj)`.")
      .def(
          "numpy", [](nb::pointer_and_handle<Tensor> self) { return to_numpy(self, nb::none(), nb::none()); },
          nb::sig("def numpy(self) -> _Array"), "A NumPy array that shares this tensor's memory.")
      .def("__array__", to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: Any = None, copy: bool | None = None) -> _Array"));

  nb::implicitly_convertible<ArrayLike, Tensor>();

  module.def(
      "asarray",
      [](nb::handle obj, std::optional<DType> dtype, OptionalDevice device, std::optional<bool> copy) {
        return created("asarray", obj, to_tensor(obj, dtype, copy), device, copy);
      },
      "obj"_a, "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(), "copy"_a = nb::none(),
      "A tensor from an array, whose memory it shares unless that is misaligned or byte-swapped, or from numbers "
      "and nested lists. `copy=True` always copies, and `copy=False` raises rather than copy.");
  module.def(
      "tensor",
      [](nb::handle obj, std::optional<DType> dtype, OptionalDevice device, bool requires_grad) {
        return requiring_grad(created("tensor", obj, to_tensor(obj, dtype, true).detach(), device, true),
                              requires_grad);
      },
      "obj"_a, "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(), "requires_grad"_a = false,
      "A new leaf with a copy of the data.");
}

}  // namespace tenslet::python
