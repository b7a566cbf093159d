// Devices, and moving tensors between them.

#include <nanobind/stl/map.h>
#include <nanobind/stl/vector.h>

#include "backends/gpu/cuda/libraries.h"
#include "backends/gpu/runtime/gpu_backend.h"
#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

bool is_same_device(Device self, nb::handle other) {
  if (nb::isinstance<Device>(other)) return self == nb::cast<Device>(other);
  if (nb::isinstance(other, nb::type<Target>())) return self == nb::cast<Target>(other);
  // As everywhere else, "cuda" means "cuda:0".
  return nb::cast(detail::text("{}:{}", to_string(self.target()), self.index())).equal(other) ||
         (self.index() == 0 && nb::cast(to_string(self.target())).equal(other));
}

Tensor moved(const Tensor& x, DeviceArgument device) { return x.to(device); }

Tensor moved_on_stream(const Tensor& x, DeviceArgument device, nb::handle stream) {
  if (!stream.is_none())
    detail::fail<ArgumentError>("to_device: a device has one stream, so expected None, got {}",
                                nb::repr(stream).c_str());
  return x.to(device);
}

detail::gpu::GpuBackend& gpu_at(Device device) {
  return dynamic_cast<detail::gpu::GpuBackend&>(detail::backend_of(device, "Device"));
}

std::map<std::string, std::int64_t> gpu_counts(DeviceArgument device) {
  const auto& counts = gpu_at(device).counts;
  return {{"launches", counts.launches},   {"replays", counts.replays}, {"uploads", counts.uploads},
          {"downloads", counts.downloads}, {"waits", counts.waits},     {"compilations", counts.compilations}};
}

/// Gives back the Python object itself where the tensor does not move.
template <class... Arguments>
auto keeping_identity(Tensor (*move)(const Tensor&, Arguments...)) {
  return [move](nb::pointer_and_handle<Tensor> self, Arguments... arguments) -> nb::object {
    Tensor result = move(*self.p, arguments...);
    return detail::same_tensor(result, *self.p) ? nb::borrow(self.h) : from_tensor(std::move(result));
  };
}

}  // namespace

DeviceArgument::operator Device() const {
  if (nb::isinstance<Device>(object)) return nb::cast<Device>(object);
  return nb::isinstance<nb::str>(object) ? Device(nb::cast<std::string_view>(object))
                                         : Device(nb::cast<Target>(object));
}

void bind_devices(nb::module_& module, TensorClass& tensor) {
  nb::enum_<Target>(module, "Target", "The kind of a device.")
      .value("cpu", Target::cpu)
      .value("opencl", Target::opencl)
      .value("cuda", Target::cuda);

  nb::class_<Device>(module, "Device", R"(Where a tensor lives, such as `Device("cpu")` or `Device("cuda:0")`.)")
      .def(
          "__init__", [](Device* self, DeviceArgument device) { std::construct_at(self, device); }, "device"_a)
      .def_prop_ro("target", &Device::target, "Its kind.")
      .def_prop_ro("index", &Device::index, "Its position among the devices of its kind.")
      .def_prop_ro("name", &Device::name, "What its driver calls it.")
      .def("__eq__", is_same_device, "other"_a.none(), nb::sig("def __eq__(self, other: object, /) -> builtins.bool"))
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__str__", [](Device self) { return to_string(self); })
      .def("__repr__", [](Device self) { return detail::text("Device('{}')", to_string(self)); })
      .def(
          "__reduce__", [](Device self) { return nb::make_tuple(nb::type<Device>(), nb::make_tuple(to_string(self))); },
          nb::sig("def __reduce__(self) -> tuple[Any, ...]"));

  module.def("devices", devices, "The devices of this machine, the CPU first.")
      .def(
          "synchronize", [](OptionalDevice device) { synchronize(device); }, "device"_a = nb::none(),
          "Waits for the queued work of a device, or of all, and raises any fault that it met.")
      .def("allow_tf32", allow_tf32, "is_allowed"_a = true,
           "Lets float32 products on NVIDIA's tensor cores round their operands to TF32. It is off by default.")
      .def("is_tf32_allowed", is_tf32_allowed, "What `allow_tf32` last set.")
      .def("_set_package_folders",
           [](const std::vector<nb::bytes>& folders) {
             std::vector<std::string> paths;
             paths.reserve(folders.size());
             for (const nb::bytes& folder : folders) paths.emplace_back(folder.c_str());
             detail::gpu::cuda::set_package_folders(std::move(paths));
           })
      .def("_is_gpu", [](DeviceArgument device) { return gpu_at(device).info().is_gpu; })
      .def("_gpu_counts", gpu_counts)
      .def("cpu_fallbacks", cpu_fallbacks, "By op: how many calls on another device have run on the CPU.");

  tensor
      .def("to", keeping_identity(moved), "device"_a, nb::sig("def to(self, device: _Device) -> Tensor"),
           "This tensor if it is on the device, and otherwise a copy there, with a gradient.")
      .def("to_device", keeping_identity(moved_on_stream), "device"_a, nb::kw_only(), "stream"_a = nb::none(),
           nb::sig("def to_device(self, device: _Device, *, stream: Any = None) -> Tensor"),
           "The array API's name for `to`.")
      .def("cpu", keeping_identity(+[](const Tensor& x) { return x.cpu(); }), nb::sig("def cpu(self) -> Tensor"),
           R"(The same as `to("cpu")`.)")
      .def("cuda", keeping_identity(+[](const Tensor& x) { return x.cuda(); }), nb::sig("def cuda(self) -> Tensor"),
           R"(The same as `to("cuda")`.)");
}

}  // namespace tenslet::python
