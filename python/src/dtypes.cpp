#include <array>

#include "base/dtype_dispatch.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

/// There is one Python object for each dtype, so that they compare by identity.
struct DTypeObject {
  DType dtype;
};

std::array<nb::handle, detail::dtype_count> dtype_objects;

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (to_string(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace

nb::handle from_dtype(DType dtype) { return dtype_objects[detail::index_of(dtype)]; }

std::optional<DType> to_dtype(nb::handle object) noexcept {
  for (const DType dtype : all_dtypes) {
    if (object.is(from_dtype(dtype))) return dtype;
  }
  if (object.is_none()) return std::nullopt;
  try {
    if (nb::isinstance<nb::str>(object)) return dtype_named(nb::borrow<nb::str>(object).c_str());
    return dtype_named(nb::str(nb::module_::import_("numpy").attr("dtype")(object).attr("name")).c_str());
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void bind_dtypes(nb::module_& module) {
  nb::class_<DTypeObject>(module, "DType",
                          "The type of a tensor's elements. Arguments also take NumPy's dtypes, and names.")
      .def_prop_ro("name", [](const DTypeObject& self) { return to_string(self.dtype); })
      .def_prop_ro(
          "itemsize", [](const DTypeObject& self) { return itemsize(self.dtype); }, "The size of an element in bytes.")
      .def("__repr__", [](const DTypeObject& self) { return "tenslet." + std::string(to_string(self.dtype)); })
      .def("__copy__", [](const DTypeObject& self) { return self.dtype; })
      .def("__deepcopy__", [](const DTypeObject& self, nb::handle /*memo*/) { return self.dtype; })
      .def(
          "__reduce__",
          [](const DTypeObject& self) {
            return nb::make_tuple(nb::module_::import_("pkgutil").attr("resolve_name"),
                                  nb::make_tuple("tenslet:" + std::string(to_string(self.dtype))));
          },
          nb::sig("def __reduce__(self) -> tuple[Any, ...]"));
  for (const DType dtype : all_dtypes) {
    dtype_objects[detail::index_of(dtype)] = nb::cast(DTypeObject{dtype}).release();
    module.attr(dtype == DType::boolean ? "_bool" : std::string(to_string(dtype)).c_str()) = from_dtype(dtype);
  }
  module.def("promote_types", promote_types, "first"_a, "second"_a, "The dtype in which two tensors combine.");
}

}  // namespace tenslet::python
