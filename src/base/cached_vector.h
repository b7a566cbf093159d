#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "base/allocator.h"

namespace tenslet::detail {

/// A standard allocator that rounds small requests up, so that every block comes from the block cache.
template <class T>
struct CachedAllocator {
  using value_type = T;

  CachedAllocator() = default;
  template <class U>
  CachedAllocator(const CachedAllocator<U>& /*other*/) noexcept {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_block(bytes_for(count))); }
  void deallocate(T* block, std::size_t count) noexcept { free_block(block, bytes_for(count)); }
  bool operator==(const CachedAllocator& /*other*/) const = default;

 private:
  /// Smaller blocks would go to malloc.
  static constexpr std::size_t least_bytes = 2048;

  static std::size_t bytes_for(std::size_t count) { return std::max(count * sizeof(T), least_bytes); }
};

/// A vector for a kernel's variable-length tables. Like Scratch, it causes no heap allocation on a repeated run.
template <class T>
using CachedVector = std::vector<T, CachedAllocator<T>>;

}  // namespace tenslet::detail
