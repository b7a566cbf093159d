// Threads, SIMD targets, the memory cache and the kernel registry.

#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

void bind_registry(nb::module_& module) {
  nb::enum_<LayoutClass>(module, "LayoutClass", "The operands that a kernel can take.")
      .value("strided", LayoutClass::strided)
      .value("contiguous", LayoutClass::contiguous);

  nb::class_<Kernel>(module, "Kernel", "One implementation of an op, for one dtype.")
      .def_ro("op", &Kernel::op)
      .def_ro("target", &Kernel::target)
      .def_ro("dtype", &Kernel::dtype)
      .def_ro("layout", &Kernel::layout)
      .def_ro("alias", &Kernel::alias)
      .def(
          "run",
          [](const Kernel& self, const TensorList& inputs, const TensorList& outputs) { self.run(inputs, outputs); },
          "inputs"_a, "outputs"_a, "Runs this kernel into the given tensors, with the op's default attributes.")
      .def("__repr__", [](const Kernel& self) {
        return detail::text("<Kernel {} {} {} {} {}>", self.op, to_string(self.target), self.dtype,
                            to_string(self.layout), self.alias);
      });

  nb::class_<KernelRegistry>(module, "KernelRegistry", "All ops and their kernels.")
      .def_static("global_", KernelRegistry::global, nb::rv_policy::reference, "The registry that ops use.")
      .def("ops", &KernelRegistry::ops, "The names of all ops.")
      .def("kernels", &KernelRegistry::kernels, "All kernels.")
      .def(
          "find",
          [](const KernelRegistry& self, std::string_view op, DeviceArgument target, DType dtype) {
            return self.find(op, Device(target).target(), dtype);
          },
          "op"_a, "target"_a, "dtype"_a, "An op's kernels for one target and dtype, best first.")
      .def(
          "prefer", [](KernelRegistry& self, std::string_view alias) { self.prefer(alias); }, "alias"_a,
          R"(Prefers an alias for every op; "" clears it.)")
      .def(
          "prefer", [](KernelRegistry& self, std::string_view op, std::string_view alias) { self.prefer(op, alias); },
          "op"_a, "alias"_a, "Prefers an alias for one op.");
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.def("version", version, "The library's version.")
      .def("num_threads", num_threads, "How many threads an op may use.")
      .def("set_num_threads", set_num_threads, "count"_a,
           "Uses exactly this many threads from now on. Results do not depend on it.")
      .def("simd_target", simd_target, "The SIMD target in use.")
      .def("simd_targets", simd_targets, "The targets that this CPU can run, best first.")
      .def("set_simd_target", set_simd_target, "name"_a, "Switches to one of `simd_targets()`.")
      .def("cached_bytes", cached_bytes, "The bytes of freed memory that are being kept for reuse.")
      .def("set_cache_limit", set_cache_limit, "bytes"_a, "Caps `cached_bytes()`; 0 turns the cache off.")
      .def("empty_cache", empty_cache, "Returns all cached memory to the system.");
  bind_registry(module);
}

}  // namespace tenslet::python
