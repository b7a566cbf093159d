#include "core/tensor_impl.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/cast.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/backend.h"
#include "core/trace.h"
#include "layout/overlap.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

void attach(TensorImpl& impl, StorageRef storage, void* data) {
  impl.storage = storage.get();
  impl.owned_storage = std::move(storage);
  impl.raw.data = data;
}

/// Set once this thread's ScalarCache is gone: later destructors may still run ops.
thread_local bool scalar_cache_destroyed = false;

struct ScalarCache {
  ~ScalarCache() { scalar_cache_destroyed = true; }

  std::array<Tensor, dtype_count> tensors;
};

}  // namespace

void retain(TensorImpl* impl) noexcept { impl->references.fetch_add(1, std::memory_order_relaxed); }

void release(TensorImpl* impl) noexcept {
  if (drop_reference(impl->references)) std::default_delete<TensorImpl>()(impl);
}

void TensorAccess::throw_undefined() {
  fail<ArgumentError>("Tensor: expected a tensor, got a handle that is default-constructed or moved from");
}

Tensor allocate_tensor(const TensorSpec& spec) {
  auto impl = std::make_unique<TensorImpl>(spec.dtype, spec.shape, spec.strides);
  StorageRef storage = StorageRef::allocate(impl->size * itemsize(impl->raw.dtype));
  void* const data = storage.get()->data;
  attach(*impl, std::move(storage), data);
  return TensorAccess::adopt(std::move(impl));
}

Tensor allocate_tensor(const TensorSpec& spec, Device device, std::string_view op) {
  if (device == Device()) return allocate_tensor(spec);
  Backend& backend = backend_of(device, op);
  if (!backend.supports(spec.dtype))
    fail<DTypeError>("{}: the device {} has no {}; use another dtype, or the CPU", op, to_string(device), spec.dtype);
  StorageRef storage = StorageRef::allocate(spec.size() * itemsize(spec.dtype), device, backend);
  // What a function leaves unwritten of an `empty` tensor would go into the exported file.
  if (const auto bytes = static_cast<std::size_t>(storage.get()->bytes);
      bytes > 0 && is_traced_by(Tracer::Kind::observing))
    backend.upload({storage.get()->device_memory().handle, 0}, std::vector<std::byte>(bytes));
  void* const data = storage.get()->data;
  return wrap_storage(std::move(storage), spec, data);
}

Tensor wrap_storage(StorageRef storage, const TensorSpec& spec, void* data) {
  auto impl = std::make_unique<TensorImpl>(spec.dtype, spec.shape, spec.strides);
  attach(*impl, std::move(storage), data);
  return TensorAccess::adopt(std::move(impl));
}

void check_in_storage(std::string_view op, const Tensor& source, const TensorSpec& view, std::int64_t offset) {
  const OffsetRange span = checked_span(op, view.shape, view.strides);
  if (view.size() == 0) return;
  const TensorImpl& from = impl_of(source);
  const std::int64_t capacity = from.storage->bytes / itemsize(view.dtype);
  const std::int64_t origin = (static_cast<std::byte*>(from.raw.data) - from.storage->data) / itemsize(view.dtype) +
                              std::clamp(offset, -2 * largest_count, 2 * largest_count);
  if (origin + span.low < 0 || origin + span.high >= capacity) {
    fail<ShapeError>("{}: shape {} with strides {} at offset {} reaches outside the storage, which has {} elements", op,
                     view.shape, view.strides, origin, capacity);
  }
}

Tensor make_view(const Tensor& source, DType dtype, const Shape& shape, const Strides& strides, std::int64_t offset) {
  const TensorImpl& from = impl_of(source);
  auto impl = std::make_unique<TensorImpl>(dtype, shape, strides);
  impl->raw.data = static_cast<std::byte*>(from.raw.data) + (impl->size > 0 ? offset * itemsize(dtype) : 0);
  impl->storage = from.storage;
  impl->base = root_of(source);
  impl->is_cut_off = impl_of(impl->base).grad != nullptr;
  impl->epoch.store(from.epoch.load(std::memory_order_relaxed), std::memory_order_relaxed);
  return TensorAccess::adopt(std::move(impl));
}

bool is_exclusive(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  const Storage& storage = *impl.storage;
  return impl.references.load(std::memory_order_acquire) == 1 && !impl.base.defined() && storage.allocated &&
         !storage.read_only && storage.references.load(std::memory_order_acquire) == 1 &&
         !storage.exported.load(std::memory_order_relaxed) && impl.raw.data == storage.data &&
         impl.size * itemsize(impl.raw.dtype) == storage.bytes;
}

Tensor scalar_tensor(const Scalar& value, DType dtype) {
  const Tracer* const tracer = active_tracer;
  if (scalar_cache_destroyed || (tracer != nullptr && tracer->kind() != Tracer::Kind::deferring)) {
    Tensor scalar = allocate_tensor({dtype});
    value.store(dtype, impl_of(scalar).raw.data);
    return scalar;
  }
  thread_local ScalarCache cache;
  Tensor& cached = cache.tensors[index_of(dtype)];
  if (!cached.defined() || !is_exclusive(cached)) cached = allocate_tensor({dtype});
  TensorImpl& impl = impl_of(cached);
  impl.id.store(0, std::memory_order_relaxed);
  // A deferring tracer copies the numbers that are made in its call, and keeps none.
  impl.storage->trace = tracer != nullptr ? tracer->number() : 0;
  value.store(dtype, impl.raw.data);
  return second_handle(cached);
}

bool scalar_fits(const Scalar& value, DType dtype) {
  if (!is_integer(dtype) || !is_integer(value.dtype())) return true;
  std::uint64_t stored = 0;
  value.store(dtype, &stored);
  return Scalar::load(dtype, &stored) == value;
}

void check_scalar_fits(std::string_view op, const Scalar& value, DType dtype) {
  if (!is_convertible(value.dtype(), dtype))
    fail<DTypeError>("{}: expected a real number for {}, got {}", op, dtype, value);
  if (!scalar_fits(value, dtype)) fail<DTypeError>("{}: the integer {} is out of range for {}", op, value, dtype);
}

DType default_dtype(const Scalar& value) {
  if (is_complex(value.dtype())) return DType::complex64;
  return is_floating(value.dtype()) ? DType::float32 : value.dtype();
}

DType promote_scalar(const Scalar& value, DType dtype) {
  if (kind_of(value.dtype()) <= kind_of(dtype)) return dtype;
  return is_complex(value.dtype()) ? complex_dtype(dtype) : default_dtype(value);
}

}  // namespace tenslet::detail
