#include "core/transfer.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/allocator.h"
#include "base/fail.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"
#include "core/call.h"
#include "core/tape.h"
#include "core/trace.h"
#include "layout/overlap.h"
#include "layout/shape.h"

namespace tenslet {
namespace {

using namespace detail;

void download(std::byte* destination, const Storage& source, std::int64_t offset, std::int64_t bytes) {
  const DeviceMemory& memory = source.device_memory();
  run_as_long_kernel(
      [&] { memory.backend->download({destination, static_cast<std::size_t>(bytes)}, {memory.handle, offset}); });
}

void upload(const Storage& destination, std::int64_t offset, const void* source, std::int64_t bytes) {
  const DeviceMemory& memory = destination.device_memory();
  memory.backend->upload({memory.handle, offset},
                         {static_cast<const std::byte*>(source), static_cast<std::size_t>(bytes)});
}

bool has_no_gaps(const TensorSpec& spec) {
  return same_steps(spec.shape, spec.strides, dense_strides(spec.shape, spec.strides));
}

std::int64_t bytes_in(const Tensor& tensor) { return tensor.size() * itemsize(tensor.dtype()); }

/// A copy on another device, in the same memory order. Between two devices other than the CPU it goes by the host.
Tensor transferred(const Tensor& tensor, Device device) {
  if (is_off_cpu(tensor) && device != Device()) return transferred(transferred(tensor, Device()), device);
  Tensor result = allocate_tensor(transferred_spec(impl_of(tensor).raw), device, "to");
  if (result.size() == 0) return result;
  const Tensor source = has_no_gaps(impl_of(tensor).raw) ? tensor : tensor.detach().copy();
  settle(source);
  const TensorImpl& from = impl_of(source);
  const Storage& to = *impl_of(result).storage;
  if (is_off_cpu(source)) {
    download(to.data, *from.storage, address_of(source).offset, to.bytes);
  } else {
    upload(to, 0, from.raw.data, to.bytes);
  }
  return result;
}

/// Stands in the tape for a transfer. The backward pass itself takes every gradient to its input's device.
constinit const OpDef transfer{.name = "to",
                               .gradient = [](GradientContext& context) { context.set(0, context.grad()); }};

/// A host copy of the part of one storage that a call's operands lie in. Operands that share memory on the device share
/// it here too, which an in-place kernel relies on.
struct Mirror {
  const Storage* storage = nullptr;
  /// In bytes from the storage's start.
  std::int64_t begin = INT64_MAX;
  std::int64_t end = 0;
  int operands = 0;
  /// The size of an output that lies in it; 0 if none does.
  std::int64_t written_bytes = 0;
  StorageRef host = {};
};

Mirror& mirror_for(std::vector<Mirror>& mirrors, const Tensor& tensor) {
  const Storage* const storage = impl_of(tensor).storage;
  const auto found = std::ranges::find(mirrors, storage, &Mirror::storage);
  return found != mirrors.end() ? *found : mirrors.emplace_back(Mirror{storage});
}

void cover(std::vector<Mirror>& mirrors, std::string_view op, const Tensor& tensor, bool is_output) {
  if (!is_off_cpu(tensor) || tensor.size() == 0) return;
  constexpr auto alignment = static_cast<std::int64_t>(block_alignment);
  const OffsetRange span = checked_span(op, tensor.shape(), tensor.strides());
  const std::int64_t origin = address_of(tensor).offset;
  Mirror& mirror = mirror_for(mirrors, tensor);
  mirror.begin = std::min(mirror.begin, (origin + span.low * itemsize(tensor.dtype())) / alignment * alignment);
  mirror.end = std::max(mirror.end, origin + (span.high + 1) * itemsize(tensor.dtype()));
  ++mirror.operands;
  if (is_output) mirror.written_bytes = bytes_in(tensor);
}

TensorList mirrored(std::vector<Mirror>& mirrors, const TensorList& tensors) {
  TensorList copies = tensors;
  for (Tensor& tensor : copies) {
    if (!is_off_cpu(tensor)) continue;
    if (tensor.size() == 0) {
      tensor = allocate_tensor(impl_of(tensor).raw);
      continue;
    }
    const Mirror& mirror = mirror_for(mirrors, tensor);
    Storage& host = *mirror.host.get();
    tensor =
        wrap_storage(StorageRef(host), impl_of(tensor).raw, host.data + (address_of(tensor).offset - mirror.begin));
  }
  return copies;
}

struct Fallbacks {
  ForkSafeMutex mutex;
  std::map<std::string, std::int64_t> counts;
};

Fallbacks& fallbacks() {
  return immortal([] { return Fallbacks(); });
}

void count_fallback(std::string_view op) {
  const std::lock_guard lock(fallbacks().mutex);
  ++fallbacks().counts[std::string(op)];
}

}  // namespace

DeviceAddress detail::address_of(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  return {impl.storage->device_memory().handle, static_cast<std::byte*>(impl.raw.data) - impl.storage->data};
}

TensorSpec detail::transferred_spec(const TensorSpec& source) {
  return {source.dtype, source.shape,
          has_no_gaps(source) ? dense_strides(source.shape, source.strides) : row_major_strides(source.shape)};
}

Tensor detail::on_host(const Tensor& tensor) {
  if (!is_off_cpu(tensor)) return tensor;
  const Tensor values = active_tracer != nullptr ? active_tracer->read(tensor) : tensor;
  const Untraced untraced;
  return is_off_cpu(values) ? transferred(values, Device()) : values;
}

Tensor detail::converted(const Tensor& tensor, DType dtype, Device device) {
  return is_off_cpu(tensor) ? tensor.to(device).astype(dtype) : tensor.astype(dtype).to(device);
}

Tensor detail::where_float64_is(std::string_view op, const Tensor& tensor) {
  if (!is_off_cpu(tensor) || backend_of(tensor.device(), op).supports(DType::float64)) return tensor;
  count_fallback(op);
  return tensor.cpu();
}

void detail::check_on_host(std::string_view op, const Tensor& tensor) {
  if (is_off_cpu(tensor))
    fail<ArgumentError>("{}: expected a tensor on the CPU, got one on {}; call .cpu() first", op,
                        to_string(tensor.device()));
}

void detail::run_through_cpu(const OpDef& op, const Attributes& attributes, const TensorList& inputs,
                             const TensorList& outputs) {
  std::vector<Mirror> mirrors;
  for (const Tensor& input : inputs) cover(mirrors, op.name, input, false);
  for (const Tensor& output : outputs) cover(mirrors, op.name, output, true);
  for (Mirror& mirror : mirrors) {
    const std::int64_t bytes = mirror.end - mirror.begin;
    mirror.host = StorageRef::allocate(bytes);
    const bool is_all_overwritten = mirror.operands == 1 && mirror.written_bytes == bytes;
    if (!is_all_overwritten) download(mirror.host.get()->data, *mirror.storage, mirror.begin, bytes);
  }
  {
    const DeviceScope scope(Target::cpu);
    const TensorList operands = mirrored(mirrors, inputs);
    Call(op, attributes, operands).run(mirrored(mirrors, outputs));
  }
  for (const Mirror& mirror : mirrors) {
    if (mirror.written_bytes > 0)
      upload(*mirror.storage, mirror.begin, mirror.host.get()->data, mirror.end - mirror.begin);
  }
  count_fallback(op.name);
}

std::map<std::string, std::int64_t> cpu_fallbacks() {
  const std::lock_guard lock(fallbacks().mutex);
  return fallbacks().counts;
}

Tensor Tensor::to(Device device) const {
  if (device == device_of(*this)) return *this;
  backend_of(device, "to");
  const bool recording = is_inexact(dtype()) && must_record(transfer.name, {this, 1});
  if (recording && active_tracer != nullptr) active_tracer->abandon("records gradients");
  if (active_tracer != nullptr) return active_tracer->move(*this, device);
  Tensor result = transferred(*this, device);
  if (recording) record(transfer, {}, {this, 1}, {&result, 1});
  return result;
}

}  // namespace tenslet
