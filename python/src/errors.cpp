#include "base/platform/system.h"
#include "bindings.h"
#include "io/missing_file.h"

namespace tenslet::python {
namespace {

/// A bound function that rethrows the current exception, so that nanobind translates it as usual. It is created in
/// advance, since that exception may be `std::bad_alloc`.
nb::handle rethrow;

/// Creates an error's Python class, and registers a translator from the C++ one. Later translators are tried first.
template <class Kind>
nb::handle bind_error(nb::module_& module, const char* name, nb::handle bases, const char* doc) {
  PyObject* const type =
      PyErr_NewExceptionWithDoc((std::string("tenslet._core.") + name).c_str(), doc, bases.ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Kind& error) {
          PyErr_SetString(static_cast<PyObject*>(python_type), error.what());
        }
      },
      type);
  return type;
}

}  // namespace

void raise_current_exception() noexcept { PyObject_CallNoArgs(rethrow.ptr()); }

void bind_errors(nb::module_& module) {
  rethrow = nb::cpp_function([] { throw; }).release();
  detail::prepare_to_throw();
  const nb::handle base = bind_error<Error>(module, "Error", PyExc_Exception, "The base of Tenslet's errors.");
  const auto with = [&](PyObject* builtin) { return nb::make_tuple(base, nb::handle(builtin)); };
  bind_error<ShapeError>(module, "ShapeError", with(PyExc_ValueError),
                         "Shapes that do not fit, or a size that overflows.");
  bind_error<IndexError>(module, "IndexError", with(PyExc_IndexError), "An index or an axis out of range.");
  bind_error<DTypeError>(module, "DTypeError", with(PyExc_TypeError), "A dtype that the op does not take.");
  bind_error<ArgumentError>(module, "ArgumentError", with(PyExc_ValueError), "Any other bad argument.");
  bind_error<AutogradError>(module, "AutogradError", with(PyExc_RuntimeError), "A gradient that cannot be computed.");
  bind_error<DeviceError>(module, "DeviceError", with(PyExc_RuntimeError), "A GPU or its driver failed.");
  bind_error<FormatError>(module, "FormatError", with(PyExc_ValueError), "A damaged file, or one of another format.");
  const nb::handle io =
      bind_error<IoError>(module, "IoError", with(PyExc_OSError), "A file that cannot be opened, read or written.");
  bind_error<detail::MissingFileError>(module, "_MissingFileError",
                                       nb::make_tuple(io, nb::handle(PyExc_FileNotFoundError)),
                                       "A file that does not exist.");
}

}  // namespace tenslet::python
