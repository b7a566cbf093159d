#include <nanobind/stl/vector.h>

#include <array>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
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

/// A dtype, or that of a tensor or an array.
DType dtype_in(std::string_view op, nb::handle object) {
  if (const Tensor* const tensor = tensor_in(object)) return tensor->dtype();
  const std::optional<DType> dtype =
      to_dtype(!object.is_type() && nb::hasattr(object, "dtype") ? object.attr("dtype") : object);
  if (!dtype) detail::fail<DTypeError>("{}: expected a dtype or a tensor, got {}", op, nb::repr(object).c_str());
  return *dtype;
}

DType result_type(const nb::args& operands) {
  if (operands.empty()) detail::fail<ArgumentError>("result_type: expected at least one tensor, dtype or number");
  DType result = DType::boolean;
  std::vector<Scalar> numbers;
  for (const nb::handle operand : operands) {
    if (const std::optional<Scalar> number = to_scalar(operand, true)) {
      numbers.push_back(*number);
    } else {
      result = detail::promote("result_type", result, dtype_in("result_type", operand));
    }
  }
  for (const Scalar& number : numbers) result = detail::promote_scalar(number, result);
  return result;
}

void bind_limits(nb::module_& module) {
  nb::class_<FloatInfo>(module, "FloatInfo", "The limits of a floating dtype.")
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("eps", &FloatInfo::eps, "The gap between 1 and the next number.")
      .def_ro("max", &FloatInfo::max)
      .def_ro("min", &FloatInfo::min)
      .def_ro("smallest_normal", &FloatInfo::smallest_normal)
      .def_ro("dtype", &FloatInfo::dtype)
      .def("__repr__", [](const FloatInfo& self) {
        return detail::text("FloatInfo(bits={}, eps={}, max={}, min={}, smallest_normal={}, dtype={})", self.bits,
                            self.eps, self.max, self.min, self.smallest_normal, self.dtype);
      });
  nb::class_<IntegerInfo>(module, "IntegerInfo", "The range of an integer dtype.")
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("max", &IntegerInfo::max)
      .def_ro("min", &IntegerInfo::min)
      .def_ro("dtype", &IntegerInfo::dtype)
      .def("__repr__", [](const IntegerInfo& self) {
        return detail::text("IntegerInfo(bits={}, max={}, min={}, dtype={})", self.bits, self.max, self.min,
                            self.dtype);
      });
  module
      .def(
          "finfo", [](nb::handle type) { return finfo(dtype_in("finfo", type)); },
          nb::sig("def finfo(type: _DType | Tensor, /) -> FloatInfo"),
          "The limits of a floating dtype, or of the parts of a complex one.")
      .def(
          "iinfo", [](nb::handle type) { return iinfo(dtype_in("iinfo", type)); },
          nb::sig("def iinfo(type: _DType | Tensor, /) -> IntegerInfo"), "The range of an integer dtype.");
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
  module.def("promote_types", promote_types, "first"_a, "second"_a, "The dtype in which two tensors combine.")
      .def("result_type", result_type, nb::sig("def result_type(*operands: _DType | Tensor | _Scalar) -> DType"),
           "The dtype in which tensors, dtypes and numbers combine.")
      .def(
          "can_cast", [](nb::handle from, DType to) { return can_cast(dtype_in("can_cast", from), to); },
          nb::sig("def can_cast(from_: _DType | Tensor, to: _DType, /) -> bool"),
          "Whether one dtype promotes to another with every value kept.")
      .def("_dtypes", [] { return std::vector(all_dtypes.begin(), all_dtypes.end()); })
      .def("_max_rank", [] { return max_rank; });
  bind_limits(module);
}

}  // namespace tenslet::python
