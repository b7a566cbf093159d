#include "core/storage.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <vector>

#include "base/allocator.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"
#include "core/backend.h"
#include "core/trace.h"

namespace tenslet::detail {
namespace {

constexpr std::size_t header_bytes = block_alignment;
static_assert(sizeof(Storage) <= header_bytes);

/// Follows the header of borrowed memory.
struct Borrowing {
  std::shared_ptr<const void> owner;
  Storage* next_doomed = nullptr;
};

Borrowing* borrowing_of(const Storage* storage) {
  return reinterpret_cast<Borrowing*>(reinterpret_cast<std::byte*>(const_cast<Storage*>(storage)) + header_bytes);
}

/// Round trips through another library chain owners without limit. So the storage that one owner lets go of waits in
/// this list until that owner is gone.
thread_local constinit Storage** doomed_storage = nullptr;

void destroy_borrowed(Storage* storage) noexcept {
  if (doomed_storage != nullptr) {
    borrowing_of(storage)->next_doomed = std::exchange(*doomed_storage, storage);
    return;
  }
  Storage* first = storage;
  doomed_storage = &first;
  while (first != nullptr) {
    Storage* const next = std::exchange(first, borrowing_of(first)->next_doomed);
    std::destroy_at(borrowing_of(next));
    std::destroy_at(next);
    free_block(next, header_bytes + sizeof(Borrowing));
  }
  doomed_storage = nullptr;
}

/// Hands out the address ranges of storages off the CPU. They lie above all real memory, and below the placeholders of
/// `compile`.
class AddressRanges {
 public:
  static constexpr std::uint64_t range_bytes = std::uint64_t{1} << 38U;

  static AddressRanges& global() {
    return immortal([] { return AddressRanges(); });
  }

  static bool has(const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address) >= first; }

  std::byte* take() {
    const std::lock_guard lock(mutex_);
    if (unused_.empty()) {
      if (count_ == (end - first) / range_bytes) throw std::bad_alloc();
      // There is always room for every range, so that giving one back cannot fail.
      if (unused_.capacity() <= count_) unused_.reserve(2 * count_ + 1);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is ever read there.
      return reinterpret_cast<std::byte*>(first + range_bytes * count_++);
    }
    std::byte* const range = unused_.back();
    unused_.pop_back();
    return range;
  }

  void give_back(std::byte* range) noexcept {
    const std::lock_guard lock(mutex_);
    unused_.push_back(range);
  }

 private:
  static constexpr std::uint64_t first = std::uint64_t{1} << 60U;
  static constexpr std::uint64_t end = std::uint64_t{1} << 62U;

  ForkSafeMutex mutex_;
  std::uint64_t count_ = 0;
  std::vector<std::byte*> unused_;
};

/// It follows the header.
DeviceMemory* device_memory_of(const Storage* storage) {
  return reinterpret_cast<DeviceMemory*>(borrowing_of(storage));
}

[[gnu::noinline]] void destroy_on_device(Storage* storage) noexcept {
  const auto [backend, handle] = storage->device_memory();
  if (backend != nullptr) backend->free(handle, std::max<std::int64_t>(storage->bytes, 1));
  if (AddressRanges::has(storage->data)) AddressRanges::global().give_back(storage->data);
  std::destroy_at(storage);
  free_block(storage, header_bytes + sizeof(DeviceMemory));
}

}  // namespace

const DeviceMemory& Storage::device_memory() const { return *device_memory_of(this); }

const void* Storage::owner() const { return allocated ? nullptr : borrowing_of(this)->owner.get(); }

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
  // What a function leaves unwritten of an `empty` tensor would go into the exported file.
  if (storage.trace != 0 && is_traced_by(Tracer::Kind::observing)) [[unlikely]]
    std::fill_n(storage.data, bytes, std::byte{0});
  return reference;
}

StorageRef StorageRef::allocate(std::int64_t bytes, Device device, Backend& backend) {
  return adopt(bytes, device, backend, [&] { return backend.allocate(std::max<std::int64_t>(bytes, 1)); });
}

StorageRef StorageRef::adopt(std::int64_t bytes, Device device, Backend& backend, FunctionRef<void*()> make) {
  if (static_cast<std::uint64_t>(bytes) >= AddressRanges::range_bytes) throw std::bad_alloc();
  StorageRef reference = with_room_for(sizeof(DeviceMemory));
  Storage& storage = *reference.storage_;
  DeviceMemory& memory = *std::construct_at(device_memory_of(&storage));
  storage.device = device;
  storage.bytes = bytes;
  storage.allocated = true;
  memory = {&backend, make()};
  storage.data = backend.unified_address(memory.handle);
  if (storage.data == nullptr) storage.data = AddressRanges::global().take();
  return reference;
}

StorageRef StorageRef::borrow(std::byte* data, std::int64_t bytes, std::shared_ptr<const void> owner, bool read_only) {
  StorageRef reference = with_room_for(sizeof(Borrowing));
  Storage& storage = *reference.storage_;
  storage.data = data;
  storage.bytes = bytes;
  std::construct_at(borrowing_of(&storage))->owner = std::move(owner);
  storage.read_only = read_only;
  return reference;
}

void StorageRef::destroy() noexcept {
  if (!storage_->allocated) return destroy_borrowed(storage_);
  if (storage_->device != Target::cpu) [[unlikely]]
    return destroy_on_device(storage_);
  const std::size_t block_bytes = header_bytes + static_cast<std::size_t>(storage_->bytes);
  std::destroy_at(storage_);
  free_block(storage_, block_bytes);
}

}  // namespace tenslet::detail
