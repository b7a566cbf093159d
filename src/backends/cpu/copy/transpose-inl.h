// Transposing a block in registers.

#if defined(TENSLET_CPU_COPY_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_COPY_TRANSPOSE_INL_H
#undef TENSLET_CPU_COPY_TRANSPOSE_INL_H
#else
#define TENSLET_CPU_COPY_TRANSPOSE_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// Transposes a square of as many rows as `d` has lanes. Rounds of interleaving transpose each 128-bit block, and then
/// whole blocks change places.
template <class D, class T>
HWY_INLINE void transpose_square(D d, T* to, std::int64_t to_stride, const T* from, std::int64_t from_stride) {
  constexpr std::int64_t size = lanes_of<D>;
  constexpr std::int64_t block = std::min<std::int64_t>(size, 16 / sizeof(T));
  hn::Vec<D> rows[size];
  hn::Vec<D> next[size];
#pragma GCC unroll 16
  for (std::int64_t row = 0; row < size; ++row) rows[row] = hn::LoadU(d, from + row * from_stride);

#pragma GCC unroll 4
  for (std::int64_t round = 1; round < block; round *= 2) {
#pragma GCC unroll 8
    for (std::int64_t pair = 0; pair < size / 2; ++pair) {
      const std::int64_t first = pair / (block / 2) * block + pair % (block / 2);
      next[2 * pair] = hn::InterleaveLower(d, rows[first], rows[first + block / 2]);
      next[2 * pair + 1] = hn::InterleaveUpper(d, rows[first], rows[first + block / 2]);
    }
#pragma GCC unroll 16
    for (std::int64_t row = 0; row < size; ++row) rows[row] = next[row];
  }

  if constexpr (size == 4 * block) {
#pragma GCC unroll 8
    for (std::int64_t pair = 0; pair < size / 2; ++pair) {
      const std::int64_t first = pair / block * 2 * block + pair % block;
      const hn::Vec<D> upper = rows[first];
      rows[first] = hn::OddEvenBlocks(hn::SwapAdjacentBlocks(rows[first + block]), upper);
      rows[first + block] = hn::OddEvenBlocks(rows[first + block], hn::SwapAdjacentBlocks(upper));
    }
  }
  if constexpr (size > block) {
#pragma GCC unroll 8
    for (std::int64_t row = 0; row < size / 2; ++row) {
      const hn::Vec<D> upper = rows[row];
      rows[row] = hn::ConcatLowerLower(d, rows[row + size / 2], upper);
      rows[row + size / 2] = hn::ConcatUpperUpper(d, rows[row + size / 2], upper);
    }
  }
#pragma GCC unroll 16
  for (std::int64_t row = 0; row < size; ++row) hn::StoreU(rows[row], d, to + row * to_stride);
}

/// Sets `to[row * to_stride + column]` from `from[column * from_stride + row]`, with the widest squares that fit. The
/// last square along each side overlaps the one before. Returns false if the block is too thin for any.
template <class T, class D = hn::CappedTag<T, 16>>
bool transpose(T* to, std::int64_t to_stride, const T* from, std::int64_t from_stride, std::int64_t rows,
               std::int64_t columns) {
  constexpr std::int64_t size = lanes_of<D>;
  if (rows < size || columns < size) {
    if constexpr (size > 4 || (size > 2 && sizeof(T) == 8)) {
      return transpose<T, hn::Half<D>>(to, to_stride, from, from_stride, rows, columns);
    }
    return false;
  }
  for (std::int64_t next_column = 0; next_column < columns; next_column += size) {
    const std::int64_t column = std::min(next_column, columns - size);
    for (std::int64_t next_row = 0; next_row < rows; next_row += size) {
      const std::int64_t row = std::min(next_row, rows - size);
      // The hardware prefetcher cannot follow this many short streams, so both sides are prefetched by hand.
      for (std::int64_t line = 0; line < size; ++line) {
        prefetch<2>(from + (column + line) * from_stride + row, size * from_stride * std::int64_t{sizeof(T)});
        prefetch<2>(to + (row + line) * to_stride + column, 64);
      }
      transpose_square(D(), to + row * to_stride + column, to_stride, from + column * from_stride + row, from_stride);
    }
  }
  return true;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
