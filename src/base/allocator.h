#pragma once

#include <cstddef>

namespace tenslet::detail {

/// The alignment of every block: a cache line, and the widest vector.
inline constexpr std::size_t block_alignment = 64;

/// Returns uninitialised memory, from the cache if it can. Throws `std::bad_alloc`.
void* allocate_block(std::size_t bytes);

/// Frees a block, given the size that it was allocated with.
void free_block(void* block, std::size_t bytes) noexcept;

}  // namespace tenslet::detail
