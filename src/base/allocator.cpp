#include "base/allocator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>

#include "base/fail.h"
#include "base/immortal.h"
#include "base/system.h"
#include "tenslet/runtime.h"

namespace tenslet::detail {
namespace {

/// Up to here malloc's per-thread cache is faster than any lock of ours.
constexpr std::size_t largest_uncached = 1024;
/// No machine has this much, and refusing it early keeps the size arithmetic from overflowing.
constexpr std::size_t largest_block = std::size_t{1} << 56U;

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::size_t bytes) {
    text("allocate: out of memory for {} bytes", bytes).copy(message_.data(), message_.size() - 1);
  }
  const char* what() const noexcept override { return message_.data(); }

 private:
  std::array<char, 64> message_{};
};

/// Aligns by hand, with the original pointer stored just below the block: glibc's aligned_alloc is several times
/// slower than malloc.
void* aligned_malloc(std::size_t bytes) {
  auto* const original = static_cast<std::byte*>(std::malloc(bytes + block_alignment));
  if (original == nullptr) return nullptr;
  std::byte* const block = original + block_alignment - reinterpret_cast<std::uintptr_t>(original) % block_alignment;
  std::memcpy(block - sizeof(original), static_cast<const void*>(&original), sizeof(original));
  return block;
}

void aligned_free(void* block) {
  void* original = nullptr;
  std::memcpy(static_cast<void*>(&original), static_cast<std::byte*>(block) - sizeof(original), sizeof(original));
  std::free(original);
}

/// There are eight size classes to each power of two, so a block is at most an eighth too large.
struct SizeClass {
  std::size_t index;
  std::size_t bytes;
};

SizeClass size_class(std::size_t bytes) {
  const auto shift = static_cast<std::size_t>(std::bit_width(bytes - 1)) - 4;
  const std::size_t eighths = ((bytes - 1) >> shift) + 1;
  return {8 * shift + eighths - 9, eighths << shift};
}

/// Freed blocks, in a list for each size class. A block's first bytes hold its entry.
class BlockCache {
 public:
  void* take(const SizeClass& size) {
    const std::lock_guard lock(mutex_);
    Entry* const entry = lists_[size.index];
    if (entry != nullptr) {
      lists_[size.index] = entry->next;
      cached_ -= size.bytes;
    }
    return entry;
  }

  void put(void* block, const SizeClass& size) {
    const std::lock_guard lock(mutex_);
    if (size.bytes > limit_) return release(block, size.bytes);
    shrink_to(limit_ - size.bytes);
    lists_[size.index] = std::construct_at(static_cast<Entry*>(block), Entry{lists_[size.index], size.bytes});
    last_used_[size.index] = ++clock_;
    cached_ += size.bytes;
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    shrink_to(bytes);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
  }

  std::size_t cached() {
    const std::lock_guard lock(mutex_);
    return cached_;
  }

  std::mutex& mutex() { return mutex_; }

 private:
  struct Entry {
    Entry* next;
    std::size_t bytes;
  };

  static constexpr std::size_t class_count = std::size_t{8} * 56;

  static void release(void* block, std::size_t bytes) {
    return bytes >= huge_page_bytes ? unmap_pages(block, bytes) : aligned_free(block);
  }

  /// Evicts from the class that has gone unused the longest.
  void shrink_to(std::size_t bytes) {
    while (cached_ > bytes) {
      std::size_t oldest = class_count;
      for (std::size_t index = 0; index < class_count; ++index) {
        if (lists_[index] != nullptr && (oldest == class_count || last_used_[index] < last_used_[oldest]))
          oldest = index;
      }
      while (cached_ > bytes && lists_[oldest] != nullptr) {
        Entry* const entry = std::exchange(lists_[oldest], lists_[oldest]->next);
        cached_ -= entry->bytes;
        release(entry, entry->bytes);
      }
    }
  }

  std::mutex mutex_;
  std::array<Entry*, class_count> lists_{};
  std::array<std::uint64_t, class_count> last_used_{};
  std::uint64_t clock_ = 0;
  std::size_t cached_ = 0;
  std::size_t limit_ = std::size_t{1} << 30U;
};

BlockCache& cache() {
  static const Immortal<BlockCache> instance;
  [[maybe_unused]] static const bool fork_safe = [] {
    const auto unlock = [] { instance->mutex().unlock(); };
    on_fork([] { instance->mutex().lock(); }, unlock, unlock);
    return true;
  }();
  return *instance;
}

void* try_allocate(std::size_t bytes) {
  if (bytes > largest_block) return nullptr;
  if (is_sanitized) return ::operator new(bytes, std::align_val_t{block_alignment}, std::nothrow);
  if (bytes <= largest_uncached) return aligned_malloc(bytes);
  const SizeClass size = size_class(bytes);
  if (void* const block = cache().take(size)) return block;
  return size.bytes >= huge_page_bytes ? map_huge_pages(size.bytes) : aligned_malloc(size.bytes);
}

}  // namespace

void* allocate_block(std::size_t bytes) {
  if (void* const block = try_allocate(bytes)) return block;
  cache().clear();
  if (void* const block = try_allocate(bytes)) return block;
  throw OutOfMemory(bytes);
}

void free_block(void* block, std::size_t bytes) noexcept {
  if (is_sanitized) return ::operator delete(block, std::align_val_t{block_alignment});
  if (bytes <= largest_uncached) return aligned_free(block);
  cache().put(block, size_class(bytes));
}

}  // namespace tenslet::detail

namespace tenslet {

std::int64_t cached_bytes() { return static_cast<std::int64_t>(detail::cache().cached()); }

void set_cache_limit(std::int64_t bytes) {
  if (bytes < 0) detail::fail<ArgumentError>("set_cache_limit: expected a size that is not negative, got {}", bytes);
  detail::cache().set_limit(static_cast<std::size_t>(bytes));
}

void empty_cache() { detail::cache().clear(); }

}  // namespace tenslet
