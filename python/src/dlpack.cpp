// DLPack in both directions, in versioned capsules and in the older kind.

#include <dlpack/dlpack.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <memory>

#include "backends/gpu/cuda/sharing.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/saved.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "sharing.h"

namespace tenslet::python {
namespace {

namespace cuda = detail::gpu::cuda;
using detail::fail;
using IntegerPair = std::pair<std::int64_t, std::int64_t>;

/// The header may be newer, but only what version 1.0 has is used.
constexpr DLPackVersion version{1, 0};
static_assert(DLPACK_MAJOR_VERSION == version.major);

template <class Managed>
constexpr bool is_versioned = std::is_same_v<Managed, DLManagedTensorVersioned>;

/// The name of a capsule, before and after a consumer takes its tensor.
template <class Managed>
constexpr const char* capsule_name = is_versioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* used_capsule_name = is_versioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

/// The standard asks for Python's BufferError wherever data cannot be exchanged.
template <class... Arguments>
[[noreturn]] void refuse(detail::Format<Arguments...> format, const Arguments&... arguments) {
  throw nb::buffer_error(detail::text<Arguments...>(format, arguments...).c_str());
}

DLDataType dlpack_dtype(DType dtype) {
  DLDataTypeCode code = is_signed_integer(dtype) ? kDLInt : kDLUInt;
  if (is_floating(dtype)) code = dtype == DType::bfloat16 ? kDLBfloat : kDLFloat;
  if (is_complex(dtype)) code = kDLComplex;
  if (dtype == DType::boolean) code = kDLBool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * itemsize(dtype)), 1};
}

IntegerPair dlpack_device(Device device) {
  constexpr std::array types{kDLCPU, kDLOpenCL, kDLCUDA};
  return {types[static_cast<std::size_t>(device.target())], device.index()};
}

/// A device's type may be a member of any enumeration.
std::int64_t type_number(nb::handle type) {
  return static_cast<std::int64_t>(nb::int_(nb::getattr(type, "value", type)));
}

// Export.

/// What a capsule of ours points into. Dropping it needs no GIL, since it holds only the storage.
template <class Managed>
struct Export {
  Managed managed;
  detail::Loan loan;
  Shape shape;
  Strides strides;
  std::shared_ptr<void> handover = nullptr;
};

template <class Managed>
nb::object make_capsule(const Tensor& tensor, Managed managed, std::int64_t stream) {
  auto exported = std::make_unique<Export<Managed>>(
      Export<Managed>{managed, detail::Loan(tensor), tensor.shape(), tensor.strides()});
  // After the loan, which may queue work.
  if (tensor.device() == Target::cuda) exported->handover = cuda::hand_over(tensor.device(), stream);
  const auto [type, index] = dlpack_device(tensor.device());
  exported->managed.dl_tensor = {.data = exported->loan.data(),
                                 .device = {static_cast<DLDeviceType>(type), static_cast<std::int32_t>(index)},
                                 .ndim = static_cast<std::int32_t>(tensor.ndim()),
                                 .dtype = dlpack_dtype(tensor.dtype()),
                                 .shape = exported->shape.data(),
                                 .strides = exported->strides.data(),
                                 .byte_offset = 0};
  exported->managed.manager_ctx = exported.get();
  exported->managed.deleter = [](Managed* self) {
    std::default_delete<Export<Managed>>()(static_cast<Export<Managed>*>(self->manager_ctx));
  };
  // A consumer renames the capsule, and calls the deleter itself.
  const auto drop_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, capsule_name<Managed>) == 0) return;
    const nb::error_scope pending_error;
    auto* const self = static_cast<Managed*>(PyCapsule_GetPointer(capsule, capsule_name<Managed>));
    self->deleter(self);
  };
  nb::object capsule = nb::steal(PyCapsule_New(&exported->managed, capsule_name<Managed>, drop_if_unused));
  if (!capsule.is_valid()) throw nb::python_error();
  std::ignore = exported.release();
  return capsule;
}

std::int64_t consumers_stream(Device device, nb::handle stream) {
  if (stream.is_none()) return cuda::legacy_stream;
  if (device != Target::cuda) {
    fail<ArgumentError>("__dlpack__: expected no stream for a tensor on {}, got {}",
                        device == Device() ? "the CPU" : to_string(device), nb::repr(stream).c_str());
  }
  std::int64_t number = 0;
  if (!nb::try_cast(stream, number) || number == 0 || number < cuda::no_stream)
    fail<ArgumentError>("__dlpack__: expected a stream of None, -1, 1, 2 or a handle, got {}",
                        nb::repr(stream).c_str());
  return number;
}

nb::object to_dlpack(const Tensor& self, nb::handle stream, std::optional<IntegerPair> max_version,
                     std::optional<std::pair<nb::object, std::int64_t>> dl_device, std::optional<bool> copy) {
  check_needs_no_gradient("__dlpack__", self);
  const std::int64_t consumer = consumers_stream(self.device(), stream);
  const IntegerPair own = dlpack_device(self.device());
  const IntegerPair wanted = dl_device ? IntegerPair{type_number(dl_device->first), dl_device->second} : own;
  if (wanted != own && wanted != dlpack_device(Device())) {
    refuse("__dlpack__: expected the tensor's device or the CPU, which is device (1, 0), got ({}, {})", wanted.first,
           wanted.second);
  }
  if (wanted != own && copy == false)
    refuse("__dlpack__: copy=False, but the tensor is on {}", to_string(self.device()));
  if (wanted.first == kDLOpenCL) refuse("__dlpack__: OpenCL memory cannot be shared; call .cpu() first");
  const bool is_copied = wanted != own || copy == true;
  const Tensor source = wanted != own ? self.cpu() : is_copied ? self.copy() : self;
  if (max_version && max_version->first >= version.major) {
    DLManagedTensorVersioned managed{};
    managed.version = version;
    managed.flags =
        (is_writable(source) ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY) | (is_copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
    return make_capsule(source, managed, consumer);
  }
  if (source.is_read_only())
    refuse("__dlpack__: a capsule older than version 1 cannot say that the tensor is read-only; export a copy");
  return make_capsule(source, DLManagedTensor(), consumer);
}

// Import.

/// Memory that CUDA or ROCm has pinned is the CPU's too.
Device device_described(std::string_view op, std::int64_t type, std::int64_t index) {
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return {};
  const Device device(Target::cuda, static_cast<std::uint8_t>(index));
  if (type != kDLCUDA || device.index() != index || std::ranges::count(devices(), device) == 0) {
    refuse(
        "{}: expected memory on the CPU or on a CUDA device of this machine, got DLPack device type {}, number {}; "
        "move the array to the CPU first",
        op, type, index);
  }
  return device;
}

DType dtype_described(std::string_view op, DLDataType described) {
  const auto* const found = std::ranges::find_if(all_dtypes, [&](DType dtype) {
    const DLDataType own = dlpack_dtype(dtype);
    return own.code == described.code && own.bits == described.bits && own.lanes == described.lanes;
  });
  if (found != all_dtypes.end()) return *found;
  // DLPack's codes from 7 to 17 are floats of 8 bits and fewer.
  constexpr std::array<std::string_view, 7> kinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const int code = described.code;
  const std::string_view kind = code < std::ssize(kinds) ? kinds[described.code] : code <= 17 ? "float" : "unknown";
  fail<DTypeError>("{}: Tenslet has no dtype for {}{}{} (DLPack type code {})", op, kind, int{described.bits},
                   described.lanes == 1 ? "" : detail::text("x{}", described.lanes), code);
}

template <class Managed>
void give_back(Managed* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

/// Gathers the elements of a layout at any address, as rows of bytes.
Tensor aligned_copy(const std::byte* data, const TensorSpec& spec) {
  Shape shape;
  Strides strides;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    // Leaving these out makes room for the axis of bytes.
    if (spec.shape[axis] == 1) continue;
    shape.push_back(spec.shape[axis]);
    strides.push_back(spec.strides[axis] * itemsize(spec.dtype));
  }
  shape.push_back(itemsize(spec.dtype));
  strides.push_back(1);
  Tensor result = empty(spec.shape, spec.dtype, Device());
  as_bytes(result).view(shape).assign(borrow(reinterpret_cast<const std::uint8_t*>(data), shape, {.strides = strides}));
  return result;
}

/// A capsule that is refused stays unused, so that its maker still frees it.
template <class Managed>
Tensor consume(std::string_view op, nb::handle capsule, std::optional<bool> copy) {
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name<Managed>));
  std::uint64_t flags = 0;
  if constexpr (is_versioned<Managed>) {
    if (managed->version.major != version.major)
      refuse("{}: expected DLPack version {}, got {}.{}", op, version.major, managed->version.major,
             managed->version.minor);
    flags = managed->flags;
  }
  const DLTensor& described = managed->dl_tensor;
  const Device device = device_described(op, described.device.device_type, described.device.device_id);
  const DType dtype = dtype_described(op, described.dtype);
  if (described.ndim < 0 || std::cmp_greater(described.ndim, max_rank))
    fail<ShapeError>("{}: expected at most {} axes, got {}", op, max_rank, described.ndim);
  if (described.ndim > 0 && described.shape == nullptr) refuse("{}: expected a shape, got a null pointer", op);
  const Shape shape(described.shape, described.shape + described.ndim);
  const bool is_empty = detail::checked_size(op, shape) == 0;
  const Strides strides = described.strides == nullptr ? detail::row_major_strides(shape)
                                                       : Strides(described.strides, described.strides + described.ndim);
  detail::checked_span(op, shape, strides);
  if (!is_empty && described.data == nullptr) refuse("{}: expected memory for shape {}, got a null pointer", op, shape);

  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(described.data) + described.byte_offset;
  const bool is_aligned = is_empty || address % static_cast<std::uintptr_t>(detail::alignment_of(dtype)) == 0;
  const bool is_copied = (flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
  const bool is_read_only = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  if (copy == false && (is_copied || !is_aligned))
    refuse("{}: copy=False, but {}", op, is_copied ? "the producer has made a copy" : "the memory is misaligned");
  if (!is_aligned && device != Device()) refuse("{}: the memory on {} is misaligned", op, to_string(device));

  if (PyCapsule_SetName(capsule.ptr(), used_capsule_name<Managed>) != 0) throw nb::python_error();
  const std::shared_ptr<Managed> owner(managed, give_back<Managed>);
  auto* const data = reinterpret_cast<std::byte*>(address);
  if (!is_aligned) return aligned_copy(data, {dtype, shape, strides});
  const BorrowOptions options{.strides = strides, .owner = owner, .read_only = is_read_only};
  const Tensor shared =
      device == Device() ? borrow(data, dtype, shape, options) : cuda::borrow_on(device, data, dtype, shape, options);
  return copy == true && (!is_copied || is_read_only) ? shared.copy() : shared;
}

nb::object ask_for_capsule(std::string_view op, nb::handle producer, bool to_cpu, std::optional<bool> copy) {
  const nb::object method = producer.attr("__dlpack__");
  nb::dict keywords;
  keywords["max_version"] = nb::make_tuple(version.major, version.minor);
  if (copy) keywords["copy"] = *copy;
  if (to_cpu) {
    keywords["dl_device"] = dlpack_device(Device());
  } else if (nb::hasattr(producer, "__dlpack_device__")) {
    const nb::object place = producer.attr("__dlpack_device__")();
    const Device device = device_described(op, type_number(place[0]), place[1].is_none() ? 0 : type_number(place[1]));
    if (device == Target::cuda) {
      keywords["stream"] = cuda::stream_of(device);
      // PyTorch orders the streams before it queues its copy, which ours would not wait for. `consume` makes the copy.
      if (copy == true) nb::del(keywords["copy"]);
    }
  }
  try {
    return method(**keywords);
  } catch (const nb::python_error& error) {
    // A producer from before version 1 takes only the stream.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return keywords.contains("stream") ? method("stream"_a = keywords["stream"]) : method();
}

}  // namespace

Tensor from_dlpack(std::string_view op, nb::handle object, OptionalDevice device, std::optional<bool> copy) {
  // Sharing the storage itself keeps one count of writes for both.
  if (const Tensor* const tensor = tensor_in(object)) {
    check_needs_no_gradient(op, *tensor);
    return copy == true ? tensor->copy() : tensor->detach();
  }
  const nb::object capsule = PyCapsule_CheckExact(object.ptr())
                                 ? nb::borrow(object)
                                 : ask_for_capsule(op, object, device && Device(*device) == Device(), copy);
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name<DLManagedTensorVersioned>) != 0)
    return consume<DLManagedTensorVersioned>(op, capsule, copy);
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name<DLManagedTensor>) != 0)
    return consume<DLManagedTensor>(op, capsule, copy);
  fail<ArgumentError>("{}: expected a DLPack capsule that has not been used, got {}", op, nb::repr(capsule).c_str());
}

void bind_dlpack(nb::module_& module, TensorClass& tensor) {
  tensor
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __dlpack__(self, *, stream: Any = None, max_version: tuple[int, int] | None = None, "
                   "dl_device: tuple[Any, int] | None = None, copy: bool | None = None) -> Any"))
      .def("__dlpack_device__", [](const Tensor& self) { return dlpack_device(self.device()); });
  module.def(
      "from_dlpack",
      [](nb::handle x, OptionalDevice device, std::optional<bool> copy) {
        return placed("from_dlpack", from_dlpack("from_dlpack", x, device, copy), device, copy);
      },
      nb::arg(), nb::kw_only(), "device"_a = nb::none(), "copy"_a = nb::none(),
      nb::sig("def from_dlpack(x: object, /, *, device: _Device | None = None, copy: bool | None = None) -> Tensor"),
      "A tensor from another library's array, or from a DLPack capsule, whose memory it shares unless that is "
      "misaligned. `copy=True` always copies, and `copy=False` raises BufferError rather than copy.");
}

}  // namespace tenslet::python
