#pragma once

#include <cstddef>

namespace tenslet::detail {

// Sanitizers must see every allocation at its true size, and every free, so under them nothing is cached.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#elif defined(__has_feature)
inline constexpr bool is_sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
inline constexpr bool is_sanitized = false;
#endif

/// The alignment of every block: a cache line, and the widest vector.
inline constexpr std::size_t block_alignment = 64;

/// Returns uninitialised memory, from the cache if it can. Throws `std::bad_alloc`.
void* allocate_block(std::size_t bytes);

/// Frees a block, given the size that it was allocated with.
void free_block(void* block, std::size_t bytes) noexcept;

}  // namespace tenslet::detail
