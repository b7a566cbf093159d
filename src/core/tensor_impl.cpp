#include "core/tensor_impl.h"

#include <array>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/tape.h"
#include "layout/overlap.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

std::unique_ptr<TensorImpl> make_impl(TensorSpec&& spec) {
  auto impl = std::make_unique<TensorImpl>(std::move(spec));
  impl->size = impl->raw.size();
  impl->row_major = is_row_major(impl->raw.shape, impl->raw.strides);
  return impl;
}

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

Tensor allocate_tensor(TensorSpec&& spec) {
  std::unique_ptr<TensorImpl> impl = make_impl(std::move(spec));
  StorageRef storage = StorageRef::allocate(impl->size * itemsize(impl->raw.dtype));
  void* const data = storage.get()->data;
  attach(*impl, std::move(storage), data);
  return TensorAccess::adopt(std::move(impl));
}

Tensor wrap_storage(StorageRef storage, TensorSpec&& spec, void* data) {
  std::unique_ptr<TensorImpl> impl = make_impl(std::move(spec));
  attach(*impl, std::move(storage), data);
  return TensorAccess::adopt(std::move(impl));
}

Tensor make_view(std::string_view op, const Tensor& source, TensorSpec&& spec, std::int64_t offset) {
  const TensorImpl& from = impl_of(source);
  const std::int64_t element_bytes = itemsize(spec.dtype);
  const Span span = checked_span(op, spec.shape, spec.strides);
  std::unique_ptr<TensorImpl> impl = make_impl(std::move(spec));
  auto* origin = static_cast<std::byte*>(from.raw.data);
  if (impl->size > 0) {
    const std::int64_t before = origin - from.storage->data;
    if (offset < -largest_count || offset > largest_count || before + (offset + span.low) * element_bytes < 0 ||
        (offset + span.high + 1) > (from.storage->bytes - before) >>
            std::countr_zero(static_cast<unsigned>(element_bytes))) {
      fail<ShapeError>("{}: shape {} with strides {} at offset {} reaches outside the storage, which has {} elements",
                       op, impl->raw.shape, impl->raw.strides, std::min(offset, largest_count) + before / element_bytes,
                       from.storage->bytes / element_bytes);
    }
    origin += offset * element_bytes;
  }
  impl->raw.data = origin;
  impl->storage = from.storage;
  impl->base = root_of(source);
  impl->epoch = from.epoch;
  impl->tracks_base = grad_enabled && (from.tracks_base || !from.base.defined());
  return TensorAccess::adopt(std::move(impl));
}

bool is_exclusive(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  const Storage& storage = *impl.storage;
  return impl.references.load(std::memory_order_acquire) == 1 && !impl.base.defined() && storage.allocated &&
         storage.references.load(std::memory_order_acquire) == 1 && !storage.exported.load(std::memory_order_relaxed) &&
         impl.raw.data == storage.data && impl.size * itemsize(impl.raw.dtype) == storage.bytes;
}

Tensor scalar_tensor(const Scalar& value, DType dtype) {
  Tensor scalar;
  if (scalar_cache_destroyed) {
    scalar = allocate_tensor({dtype});
  } else {
    thread_local ScalarCache cache;
    Tensor& cached = cache.tensors[index_of(dtype)];
    if (!cached.defined() || !is_exclusive(cached)) cached = allocate_tensor({dtype});
    impl_of(cached).id.store(0, std::memory_order_relaxed);
    scalar = cached;
  }
  value.store(dtype, impl_of(scalar).raw.data);
  return scalar;
}

bool scalar_fits(const Scalar& value, DType dtype) {
  if (!is_integer(dtype) || !is_integer(value.dtype())) return true;
  std::uint64_t stored = 0;
  value.store(dtype, &stored);
  return Scalar::load(dtype, &stored) == value;
}

void check_scalar_fits(std::string_view op, const Scalar& value, DType dtype) {
  if (!scalar_fits(value, dtype)) fail<DTypeError>("{}: the integer {} is out of range for {}", op, value, dtype);
}

DType default_dtype(const Scalar& value) { return is_floating(value.dtype()) ? DType::float32 : value.dtype(); }

}  // namespace tenslet::detail
