// The properties of a tensor, and access to its memory.

#include "tenslet/tensor.h"

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/copy.h"
#include "core/saved.h"
#include "core/tape.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "core/transfer.h"
#include "core/write.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "tenslet/autograd.h"
#include "tenslet/creation.h"

namespace tenslet {

using detail::fail;
using detail::impl_of;

namespace {

Tensor readable(const Tensor& tensor) {
  if (detail::is_off_cpu(tensor)) return detail::on_host(tensor);
  Tensor values = detail::active_tracer != nullptr ? detail::active_tracer->read(tensor) : tensor;
  detail::settle(values);
  return values;
}

void* exported_data(const Tensor& tensor, bool for_writing) {
  detail::expose(tensor, for_writing);
  void* const data = impl_of(tensor).raw.data;
  detail::Storage& storage = *impl_of(tensor).storage;
  storage.exported.store(true, std::memory_order_relaxed);
  if (for_writing) storage.unwatched.store(true, std::memory_order_relaxed);
  return data;
}

}  // namespace

detail::Loan::Loan(const Tensor& tensor) : data_(exported_data(tensor, true)), storage_(*impl_of(tensor).storage) {
  begin();
}

DType Tensor::dtype() const { return impl_of(*this).raw.dtype; }
const Shape& Tensor::shape() const { return impl_of(*this).raw.shape; }
const Strides& Tensor::strides() const { return impl_of(*this).raw.strides; }
std::int64_t Tensor::ndim() const { return static_cast<std::int64_t>(shape().size()); }
std::int64_t Tensor::size() const { return impl_of(*this).size; }
std::int64_t Tensor::size(std::int64_t axis) const {
  return shape()[detail::normalize_axis("size", axis, shape().size())];
}
Device Tensor::device() const { return impl_of(*this).storage->device; }
bool Tensor::is_contiguous() const { return impl_of(*this).row_major; }
bool Tensor::is_read_only() const { return impl_of(*this).storage->read_only; }
std::uint64_t Tensor::version() const { return impl_of(*this).storage->version.load(std::memory_order_relaxed); }
void Tensor::mark_changed() const { impl_of(*this).storage->version.fetch_add(1, std::memory_order_relaxed); }

std::int64_t Tensor::offset() const {
  // A plan serves inputs at any offset.
  if (detail::is_traced_by(detail::Tracer::Kind::symbolic) && detail::is_placeholder(*this))
    detail::active_tracer->abandon("asks where in its storage a traced tensor lies");
  const detail::TensorImpl& impl = impl_of(*this);
  return (static_cast<std::byte*>(impl.raw.data) - impl.storage->data) / itemsize(impl.raw.dtype);
}

std::uint64_t Tensor::id() const {
  static std::atomic<std::uint64_t> last_id = 0;
  std::atomic<std::uint64_t>& slot = impl_of(*this).id;
  std::uint64_t id = slot.load(std::memory_order_relaxed);
  if (id != 0) return id;
  const std::uint64_t fresh = last_id.fetch_add(1, std::memory_order_relaxed) + 1;
  return slot.compare_exchange_strong(id, fresh, std::memory_order_relaxed) ? fresh : id;
}

bool Tensor::shares_storage(const Tensor& other) const {
  const detail::Storage& first = *impl_of(*this).storage;
  const detail::Storage& second = *impl_of(other).storage;
  const auto begins_inside = [](const detail::Storage& inner, const detail::Storage& outer) {
    const auto distance = reinterpret_cast<std::uintptr_t>(inner.data) - reinterpret_cast<std::uintptr_t>(outer.data);
    return inner.bytes > 0 && distance < static_cast<std::uintptr_t>(outer.bytes);
  };
  return &first == &second || begins_inside(first, second) || begins_inside(second, first);
}

Scalar Tensor::item() const {
  if (size() != 1) fail<ShapeError>("item: expected one element, got {} (shape {})", size(), shape());
  const Tensor values = readable(*this);
  return Scalar::load(dtype(), values.impl_->raw.data);
}

void Tensor::copy_out(DType dtype, void* destination) const {
  const Tensor values = readable(*this);
  const detail::Untraced untraced;
  detail::copy_into(borrow(destination, dtype, shape()), values);
}

void* Tensor::data() const {
  detail::check_on_host("data", *this);
  return detail::Loan(*this).for_good();
}

void* detail::typed_address(std::string_view op, const Tensor& tensor, bool for_writing) {
  check_on_host(op, tensor);
  if (!for_writing) return exported_data(tensor, false);
  check_writable(op, tensor);
  check_not_recorded(op, tensor);
  spare_saved_neighbours(tensor);
  tensor.mark_changed();
  return tensor.data();
}

void* Tensor::typed_data(DType dtype, bool for_writing) const {
  detail::check_element_type(dtype, this->dtype());
  return detail::typed_address("as_view", *this, for_writing);
}

Tensor Tensor::detach() const {
  const detail::TensorImpl& impl = impl_of(*this);
  return detail::wrap_storage(detail::StorageRef(*impl.storage), impl.raw, impl.raw.data);
}

Tensor empty(const Shape& shape, DType dtype, std::optional<Device> device) {
  detail::checked_size("empty", shape);
  return detail::allocate_tensor({dtype, shape, detail::row_major_strides(shape)}, device ? *device : default_device(),
                                 "empty");
}

Tensor borrow(void* data, DType dtype, const Shape& shape, BorrowOptions options) {
  const std::int64_t size = detail::checked_size("borrow", shape);
  Strides strides = options.strides ? std::move(*options.strides) : detail::row_major_strides(shape);
  const detail::OffsetRange span = detail::checked_span("borrow", shape, strides);
  const std::int64_t element_bytes = itemsize(dtype);
  auto* first = static_cast<std::byte*>(data);
  std::int64_t bytes = 0;
  if (size > 0) {
    if (data == nullptr) fail<ArgumentError>("borrow: expected memory for shape {}, got a null pointer", shape);
    if (reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(detail::alignment_of(dtype)) != 0) {
      fail<ArgumentError>("borrow: expected an address aligned to {} bytes for {}", detail::alignment_of(dtype), dtype);
    }
    first += span.low * element_bytes;
    bytes = (span.high - span.low + 1) * element_bytes;
  }
  detail::StorageRef storage = detail::StorageRef::borrow(first, bytes, std::move(options.owner), options.read_only);
  storage.get()->unwatched = !options.exclusive;
  if (!options.exclusive) storage.get()->loans = detail::Storage::lent_for_good;
  return detail::wrap_storage(std::move(storage), {dtype, shape, std::move(strides)}, data);
}

}  // namespace tenslet
