// Rearranging elements without converting them. The code depends on their size alone.

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/simd/config.h"
#include "base/tailoring.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/copy/move.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/copy/transpose-inl.h"
#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

template <class T>
struct Block {
  T* to;
  std::int64_t to_row;
  std::int64_t to_column;
  const T* from;
  std::int64_t from_row;
  std::int64_t from_column;
  std::int64_t rows;
  std::int64_t columns;

  void skip_rows(std::int64_t count) {
    to += count * to_row;
    from += count * from_row;
    rows -= count;
  }

  void reverse_rows() {
    to += (rows - 1) * to_row;
    from += (rows - 1) * from_row;
    to_row = -to_row;
    from_row = -from_row;
  }
};

template <class T>
void move_one_by_one(const Block<T> block) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    T* const to = block.to + row * block.to_row;
    const T* const from = block.from + row * block.from_row;
#pragma GCC unroll 4
    for (std::int64_t column = 0; column < block.columns; ++column) {
      std::memcpy(to + column * block.to_column, from + column * block.from_column, sizeof(T));
    }
  }
}

/// One vector of a row whose elements are `step` apart.
template <int step, class D, class T>
HWY_INLINE hn::Vec<D> load_stepped(D d, const T* from) {
  if constexpr (step == 1) {
    return hn::LoadU(d, from);
  } else if constexpr (step == -1) {
    return reverse_lanes(d, hn::LoadU(d, from - (lanes_of<D> - 1)));
  } else if constexpr (step == 0) {
    T value;
    std::memcpy(&value, from, sizeof(T));
    return hn::Set(d, value);
  } else {
    hn::Vec<D> first;
    hn::Vec<D> unused[3];
    if constexpr (step == 2) hn::LoadInterleaved2(d, from, first, unused[0]);
    if constexpr (step == 3) hn::LoadInterleaved3(d, from, first, unused[0], unused[1]);
    if constexpr (step == 4) hn::LoadInterleaved4(d, from, first, unused[0], unused[1], unused[2]);
    return first;
  }
}

/// Moves each row with the widest vectors that fit. The last vector overlaps the one before, so there is no scalar
/// tail.
template <int step, class T, class D = hn::ScalableTag<T>>
void move_rows(const Block<T> block) {
  constexpr std::int64_t lanes = lanes_of<D>;
  // An interleaved load also reads the gap after its last element, which at the row's end would be out of bounds.
  const std::int64_t columns = step > 1 ? block.columns - 1 : block.columns;
  if (columns < lanes) {
    if constexpr (lanes * sizeof(T) > 16 || (step == 1 && lanes > 2)) return move_rows<step, T, hn::Half<D>>(block);
    return move_one_by_one(block);
  }
  // Only long rows are prefetched: the memory beyond a short one, such as a packed panel's, is not part of the block.
  const bool streams = columns * std::int64_t{sizeof(T)} >= stream_lead_bytes;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    T* const to = block.to + row * block.to_row;
    const T* const from = block.from + row * block.from_row;
    for (std::int64_t column = 0; column + lanes < columns; column += lanes) {
      if (streams) {
        prefetch(from + column * step, step < 0 ? -stream_lead_bytes / 2 : stream_lead_bytes);
        prefetch(to + column, stream_lead_bytes);
      }
      hn::StoreU(load_stepped<step>(D(), from + column * step), D(), to + column);
    }
    hn::StoreU(load_stepped<step>(D(), from + (columns - lanes) * step), D(), to + columns - lanes);
    if (step > 1) std::memcpy(to + columns, from + columns * step, sizeof(T));
  }
}

/// Splits interleaved pixels of `channels` elements (RGBRGB...) into a row for each channel.
template <int channels, class T>
void deinterleave(const Block<T> block) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<T>>;
  for (std::int64_t next = 0; next < block.columns; next += lanes) {
    const std::int64_t column = std::min(next, block.columns - lanes);
    const T* const from = block.from + column * channels;
    hn::Vec<decltype(d)> rows[4];
    if constexpr (channels == 2) hn::LoadInterleaved2(d, from, rows[0], rows[1]);
    if constexpr (channels == 3) hn::LoadInterleaved3(d, from, rows[0], rows[1], rows[2]);
    if constexpr (channels == 4) hn::LoadInterleaved4(d, from, rows[0], rows[1], rows[2], rows[3]);
    for (int row = 0; row < channels; ++row) hn::StoreU(rows[row], d, block.to + row * block.to_row + column);
  }
}

/// The inverse of `deinterleave`.
template <int channels, class T>
void interleave(const Block<T> block) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<T>>;
  for (std::int64_t next = 0; next < block.rows; next += lanes) {
    const std::int64_t row = std::min(next, block.rows - lanes);
    T* const to = block.to + row * channels;
    hn::Vec<decltype(d)> columns[4];
    for (int column = 0; column < channels; ++column)
      columns[column] = hn::LoadU(d, block.from + column * block.from_column + row);
    if constexpr (channels == 2) hn::StoreInterleaved2(columns[0], columns[1], d, to);
    if constexpr (channels == 3) hn::StoreInterleaved3(columns[0], columns[1], columns[2], d, to);
    if constexpr (channels == 4) hn::StoreInterleaved4(columns[0], columns[1], columns[2], columns[3], d, to);
  }
}

/// Transposes a block whose source is contiguous down its columns. Returns false if no SIMD path fits it.
template <class T>
bool move_crossed(Block<T> block) {
  constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<T>>;
  if (block.from_row == -1) block.reverse_rows();
  if (block.rows <= 4 && block.from_column == block.rows && block.columns >= lanes) {
    (block.rows == 2 ? deinterleave<2, T> : block.rows == 3 ? deinterleave<3, T> : deinterleave<4, T>)(block);
    return true;
  }
  if (block.columns <= 4 && block.to_row == block.columns && block.rows >= lanes) {
    (block.columns == 2 ? interleave<2, T> : block.columns == 3 ? interleave<3, T> : interleave<4, T>)(block);
    return true;
  }
  return transpose(block.to, block.to_row, block.from, block.from_column, block.rows, block.columns);
}

/// Packs rows so short that several lie within 16 bytes, such as pixels with their channels reversed, by one byte
/// shuffle for each group of them. It leaves the last few rows, where 16 bytes would reach past the block.
template <class T>
void shuffle_short_rows(Block<T>& block) {
  constexpr std::int64_t width = 16 / sizeof(T);
  const std::int64_t reach = (block.columns - 1) * block.from_column;
  if (block.from_row <= 0 || std::abs(reach) >= width) return;
  const std::int64_t first = std::min<std::int64_t>(reach, 0);
  const std::int64_t group = std::min(width / block.columns, (width - 1 - std::abs(reach)) / block.from_row + 1);

  alignas(16) std::uint8_t order[16] = {};
  for (std::int64_t element = 0; element < group * block.columns; ++element) {
    const std::int64_t source =
        element / block.columns * block.from_row + element % block.columns * block.from_column - first;
    for (std::size_t byte = 0; byte < sizeof(T); ++byte) {
      order[static_cast<std::size_t>(element) * sizeof(T) + byte] =
          static_cast<std::uint8_t>(static_cast<std::size_t>(source) * sizeof(T) + byte);
    }
  }
  const hn::Full128<std::uint8_t> d;
  const auto table = hn::Load(d, order);
  const Block<T> whole = block;
  std::int64_t row = 0;
  for (; row + width < whole.rows; row += group) {
    const auto bytes = hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(whole.from + row * whole.from_row + first));
    hn::StoreU(hn::TableLookupBytes(bytes, table), d, reinterpret_cast<std::uint8_t*>(whole.to + row * whole.columns));
  }
  block.skip_rows(row);
}

template <class T>
Block<T> block_of(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  return {reinterpret_cast<T*>(to.data),
          to.row_stride,
          to.column_stride,
          reinterpret_cast<const T*>(from.data),
          from.row_stride,
          from.column_stride,
          rows,
          columns};
}

/// A tailored build has vector code only for the sizes that hold its models' data, rather than their masks and indices.
constexpr bool keeps_vectors_for(std::int64_t size) {
  return std::ranges::any_of(all_dtypes, [&](DType dtype) {
    return keeps_dtype(dtype) && itemsize(dtype) == size && dtype != DType::boolean && dtype != DType::int64;
  });
}

template <class T>
void move_block(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  Block<T> block = block_of<T>(to, from, rows, columns);
  constexpr bool has_vectors = keeps_vectors_for(sizeof(T));
  if (!has_vectors || block.to_column != 1 || columns == 1) return move_one_by_one(block);

  const bool crosses = rows > 1 && std::abs(block.from_row) == 1 && std::abs(block.from_column) > 1;
  if (crosses && move_crossed(block)) return;
  // Setting the shuffle up costs about as much as moving 64 short rows.
  if (rows > 64 && block.to_row == columns && columns * static_cast<std::int64_t>(sizeof(T)) < 16)
    shuffle_short_rows(block);
  switch (block.from_column) {
    case -1: return move_rows<-1>(block);
    case 0: return move_rows<0>(block);
    case 1: return move_rows<1>(block);
    case 2: return move_rows<2>(block);
    case 3: return move_rows<3>(block);
    case 4: return move_rows<4>(block);
    default: return move_one_by_one(block);
  }
}

/// An element of 16 bytes fills a vector by itself, and a contiguous row of them is a row of twice as many words.
void move_pairs(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  if (to.column_stride != 1 || from.column_stride != 1) {
    return move_one_by_one(block_of<std::array<std::uint64_t, 2>>(to, from, rows, columns));
  }
  move_block<std::uint64_t>({to.data, DType::uint64, 2 * to.row_stride},
                            {from.data, DType::uint64, 2 * from.row_stride}, rows, 2 * columns);
}

}  // namespace

constexpr std::array movers{move_block<std::uint8_t>, move_block<std::uint16_t>, move_block<std::uint32_t>,
                            move_block<std::uint64_t>, move_pairs};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {

void move_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  static constexpr auto movers = TENSLET_PER_TARGET(movers);
  const auto size = static_cast<std::size_t>(std::countr_zero(static_cast<std::uint64_t>(itemsize(to.dtype))));
  movers[target_index()][size](to, from, rows, columns);
}

}  // namespace tenslet::detail
#endif
