#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include "tenslet/detail/function_ref.h"
#include "tenslet/tensor.h"

namespace tenslet::detail {

/// Drops one reference, and returns true if it was the last. A sole owner skips the atomic read-modify-write.
template <class Count>
bool drop_reference(std::atomic<Count>& count) noexcept {
  return count.load(std::memory_order_acquire) == 1 || count.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

/// A lock of one byte, for a few instructions at a time.
class SpinLock {
 public:
  void lock() noexcept {
    while (is_held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_ = false;
};

class Backend;
class Saved;

/// What a storage off the CPU holds in place of bytes.
struct DeviceMemory {
  Backend* backend;
  void* handle;
};

/// A run of bytes that tensors share.
///
/// Off the CPU, `data` starts a range of addresses at which the host has no memory: the device's own, or else made-up
/// ones that no other storage has. Views, offsets and overlap tests thus work alike on every device, and a stray read
/// on the host faults at once.
struct Storage {
  /// The value of `loans` after a loan that is never returned.
  static constexpr std::uint16_t lent_for_good = UINT16_MAX;

  /// What keeps borrowed memory alive, if anything does.
  const void* owner() const;
  /// For a storage off the CPU.
  const DeviceMemory& device_memory() const;

  std::atomic<std::int32_t> references = 1;
  /// How many ops that `compile` has deferred are still to read it.
  std::atomic<std::int32_t> pending_readers = 0;
  /// Counts writes, so that a saved value can tell that it has changed.
  std::atomic<std::uint64_t> version = 0;
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
  /// The head of an intrusive list of the tensors in this storage that autograd has saved.
  std::atomic<Saved*> saved = nullptr;
  /// -1, unless this is a placeholder: a storage whose values a tracer has yet to compute. Then it is the tracer's
  /// index for it.
  std::atomic<std::int32_t> placeholder = -1;
  /// The number of the trace that made it, or 0.
  std::uint32_t trace = 0;
  Device device;
  /// The memory is ours, and not borrowed. On the CPU it follows this header in one block, which saves an allocation.
  bool allocated = false;
  bool read_only = false;
  /// The address has been handed out, so someone may be reading it without holding a reference.
  std::atomic<bool> exported = false;
  /// Someone may write to the memory without counting it in `version`.
  std::atomic<bool> unwatched = false;
  /// Guards `saved`, `loans`, and the renewal of this storage's views.
  SpinLock lock;
  /// How many `Loan`s are outstanding: exported addresses through which someone may write.
  std::uint16_t loans = 0;
};

/// A counted reference to a Storage.
class StorageRef {
 public:
  /// Uninitialised memory. Throws `std::bad_alloc`.
  static StorageRef allocate(std::int64_t bytes);
  /// The same from a backend, for a device other than the CPU.
  static StorageRef allocate(std::int64_t bytes, Device device, Backend& backend);
  /// The same for the handle that `make` returns, which the backend will be asked to free.
  static StorageRef adopt(std::int64_t bytes, Device device, Backend& backend, FunctionRef<void*()> make);
  static StorageRef borrow(std::byte* data, std::int64_t bytes, std::shared_ptr<const void> owner, bool read_only);

  StorageRef() = default;
  /// Adds a reference.
  explicit StorageRef(Storage& storage) : storage_(&storage) {
    storage.references.fetch_add(1, std::memory_order_relaxed);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef&& other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_ != nullptr && drop_reference(storage_->references)) destroy();
  }

  Storage* get() const { return storage_; }

 private:
  static StorageRef with_room_for(std::int64_t bytes);
  void destroy() noexcept;

  Storage* storage_ = nullptr;
};

}  // namespace tenslet::detail
