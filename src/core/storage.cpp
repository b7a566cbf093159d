#include "core/storage.h"

#include "base/allocator.h"
#include "core/trace.h"

namespace tenslet::detail {
namespace {

constexpr std::size_t header_bytes = block_alignment;
static_assert(sizeof(Storage) <= header_bytes);

}  // namespace

StorageRef StorageRef::with_room_for(std::int64_t bytes) {
  StorageRef reference;
  reference.storage_ =
      std::construct_at(static_cast<Storage*>(allocate_block(header_bytes + static_cast<std::size_t>(bytes))));
  if (active_tracer != nullptr) reference.storage_->trace = active_tracer->number();
  return reference;
}

StorageRef StorageRef::allocate(std::int64_t bytes) {
  StorageRef reference = with_room_for(bytes);
  Storage& storage = *reference.storage_;
  storage.data = reinterpret_cast<std::byte*>(&storage) + header_bytes;
  storage.bytes = bytes;
  storage.allocated = true;
  return reference;
}

StorageRef StorageRef::borrow(std::byte* data, std::int64_t bytes, std::shared_ptr<const void> owner, bool read_only) {
  StorageRef reference = with_room_for(0);
  Storage& storage = *reference.storage_;
  storage.data = data;
  storage.bytes = bytes;
  storage.owner = std::move(owner);
  storage.read_only = read_only;
  return reference;
}

void StorageRef::destroy() noexcept {
  const std::size_t block_bytes = header_bytes + (storage_->allocated ? static_cast<std::size_t>(storage_->bytes) : 0);
  std::destroy_at(storage_);
  free_block(storage_, block_bytes);
}

}  // namespace tenslet::detail
