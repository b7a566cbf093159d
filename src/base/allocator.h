#pragma once

// The caching allocator behind CPU tensors and kernels' scratch memory. Freed blocks are kept for reuse, so a loop that
// repeats its sizes stops paying for system calls and page faults. Each thread keeps a few blocks of up to 1 KiB, those
// below a huge page are cached by size class, and larger ones are carved from memory-mapped huge pages.

#include <cstddef>

namespace tenslet::detail {

// Sanitizers must see each allocation at its true size, and each free, so sanitized builds cache nothing.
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
