// The base class of Python's Module, which has only `__call__`. Written in Python, that method would cost a small layer
// a sixth of its time.

#include <array>

#include "nn/layers.h"

namespace tenslet::python {
namespace {

/// Interned names, which live as long as the process.
PyObject* hooks_name = nullptr;
PyObject* hooked_call_name = nullptr;
PyObject* forward_name = nullptr;

/// `self._call_with_hooks(*args, **kwargs) if self._call_hooks else self.forward(*args, **kwargs)`.
PyObject* call_module(PyObject* self, PyObject* args, PyObject* kwargs) {
  PyObject* const hooks = PyObject_GetAttr(self, hooks_name);
  if (hooks == nullptr) return nullptr;
  PyObject* const name = PyList_CheckExact(hooks) && NB_LIST_GET_SIZE(hooks) == 0 ? forward_name : hooked_call_name;
  Py_DECREF(hooks);
  if (kwargs == nullptr && NB_TUPLE_GET_SIZE(args) == 1)
    return PyObject_CallMethodObjArgs(self, name, NB_TUPLE_GET_ITEM(args, 0), nullptr);
  PyObject* const method = PyObject_GetAttr(self, name);
  if (method == nullptr) return nullptr;
  PyObject* const result = PyObject_Call(method, args, kwargs);
  Py_DECREF(method);
  return result;
}

}  // namespace

void bind_module_call(nb::module_& module) {
  hooks_name = PyUnicode_InternFromString("_call_hooks");
  hooked_call_name = PyUnicode_InternFromString("_call_with_hooks");
  forward_name = PyUnicode_InternFromString("forward");
  std::array slots{PyType_Slot{Py_tp_call, reinterpret_cast<void*>(call_module)}, PyType_Slot{0, nullptr}};
  PyType_Spec spec{"tenslet._core._Callable", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  const nb::object type = nb::steal(PyType_FromSpec(&spec));
  if (!type.is_valid()) throw nb::python_error();
  module.attr("_Callable") = type;
}

}  // namespace tenslet::python
