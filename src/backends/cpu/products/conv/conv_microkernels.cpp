#include "backends/cpu/products/conv/conv_microkernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/products/products.h"
#include "backends/cpu/simd/config.h"
#include "base/tailoring.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/conv/conv_microkernels.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

template <class T>
struct Conv {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::int64_t lanes = lanes_of<D>;
  static constexpr Offset element_bytes = sizeof(T);
  static constexpr int tile_vectors = has_many_registers ? 4 : 2;
  /// The heights of the register tiles. The widest tile is limited by the vector registers for its accumulators, and a
  /// narrower one by the general registers for its row addresses.
  static constexpr int wide_rows = 6;
  static constexpr int narrow_rows = 8;
  static constexpr int channel_rows = 4;

  static HWY_INLINE T* at(Offset address) { return reinterpret_cast<T*>(address); }
  static HWY_INLINE Offset bytes(std::int64_t count) { return static_cast<Offset>(count) * element_bytes; }

  /// The microkernel: a few rows, from `first` on, times one panel. Returns the next entry of the prefetch list
  /// `ahead`.
  template <int rows, int vectors, bool looks_ahead>
  static const Offset* multiply_tile(const PatchProduct& product, std::int64_t first, const T* panel, const Rows& c,
                                     const T* bias, bool accumulate, const Offset* ahead) {
    const D d;
    V sums[rows][vectors];
    Offset a[rows];
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      a[row] = product.a.origin + product.a.offsets[first + row];
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        sums[row][vector] = bias == nullptr ? hn::Zero(d) : hn::LoadU(d, bias + vector * lanes);
        prefetch(at(c.origin + c.offsets[row]) + vector * lanes, 0);
      }
    }

    for (const Span& span : product.spans) {
      const T* b = panel + span.begin * vectors * lanes;
      const Offset* const end = product.a_depth + span.end;
      for (const Offset* depth = product.a_depth + span.begin; depth != end; ++depth, b += vectors * lanes) {
        if constexpr (looks_ahead) prefetch<2>(at(*ahead++), 0);
        const Offset offset = *depth;
        V columns[vectors];
#pragma GCC unroll 4
        for (int vector = 0; vector < vectors; ++vector) columns[vector] = hn::Load(d, b + vector * lanes);
#pragma GCC unroll 8
        for (int row = 0; row < rows; ++row) {
          const V factor = hn::Set(d, *at(a[row] + offset));
#pragma GCC unroll 4
          for (int vector = 0; vector < vectors; ++vector)
            sums[row][vector] = hn::MulAdd(factor, columns[vector], sums[row][vector]);
        }
      }
    }

    const Rows result = c;
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      T* const to = at(result.origin + result.offsets[row]);
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        const V sum = sums[row][vector];
        hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(d, to + vector * lanes)) : sum, d, to + vector * lanes);
      }
    }
    return ahead;
  }

  using TileFunction = decltype(&multiply_tile<1, 1, false>);

  /// The microkernel's instances: the narrow tiles by width and then height, the widest ones, and those with prefetch.
  template <int... narrow, int... wide>
  static constexpr auto tile_table(std::integer_sequence<int, narrow...> /*narrow*/,
                                   std::integer_sequence<int, wide...> /*wide*/) {
    return std::array<TileFunction, sizeof...(narrow) + 2 * sizeof...(wide)>{
        multiply_tile<narrow % narrow_rows + 1, narrow / narrow_rows + 1, false>...,
        multiply_tile<wide + 1, tile_vectors, false>..., multiply_tile<wide + 1, tile_vectors, true>...};
  }

  static HWY_INLINE TileFunction find_tile(std::int64_t rows, std::int64_t vectors, bool looks_ahead) {
    static constexpr auto table = tile_table(std::make_integer_sequence<int, narrow_rows*(tile_vectors - 1)>(),
                                             std::make_integer_sequence<int, wide_rows>());
    return table[static_cast<std::size_t>((vectors - 1) * narrow_rows + (looks_ahead ? wide_rows : 0) + rows - 1)];
  }

  /// An edge tile, whose width is not a whole number of vectors, is computed in a buffer and copied out.
  static HWY_NOINLINE void multiply_ragged(const PatchProduct& product, std::int64_t first, std::int64_t rows,
                                           const T* panel, const Rows& c, const T* bias, std::int64_t columns) {
    constexpr std::int64_t width = tile_vectors * lanes;
    alignas(64) T aside[narrow_rows * width];
    Offset offsets[narrow_rows];
    for (int row = 0; row < narrow_rows; ++row) offsets[row] = bytes(row * width);
    find_tile(rows, columns / lanes + 1, false)(product, first, panel, {as_offset(aside), offsets}, nullptr, false,
                                                nullptr);
    for (std::int64_t row = 0; row < rows; ++row) {
      T* const to = at(c.origin + c.offsets[row]);
      const T* const from = aside + row * width;
      const T* const addend = product.accumulate ? to : bias;
      for_each_vector(columns, [&](auto d, std::int64_t column) {
        const auto sum = hn::LoadU(d, from + column);
        hn::StoreU(addend == nullptr ? sum : hn::Add(sum, hn::LoadU(d, addend + column)), d, to + column);
      });
    }
  }

  /// Calls `visit(d, column)` with whole vectors, then with those of four lanes, and then with single lanes.
  template <class Visit>
  static HWY_INLINE void for_each_vector(std::int64_t columns, Visit visit, std::int64_t column = 0) {
    for (; column + lanes <= columns; column += lanes) visit(D(), column);
    if constexpr (lanes > 4) {
      for (; column + 4 <= columns; column += 4) visit(hn::CappedTag<T, 4>(), column);
    }
    for (; column < columns; ++column) visit(hn::CappedTag<T, 1>(), column);
  }

  /// A few rows of `a` stay in the level-1 cache while the panels stream past from level 2.
  static void multiply(const PatchProduct& product, const Panels& b, Lookahead& lookahead) {
    const std::int64_t most_rows =
        std::min(b.width, product.columns) > (tile_vectors - 1) * lanes ? wide_rows : narrow_rows;
    const T* const biases = product.accumulate ? nullptr : reinterpret_cast<const T*>(product.bias);
    for (std::int64_t row = 0, rows = 0; row < product.rows; row += rows) {
      rows = next_tile_rows(product.rows - row, most_rows);
      for (std::int64_t column = 0; column < product.columns; column += b.width) {
        const std::int64_t columns = std::min(b.width, product.columns - column);
        const T* const panel = reinterpret_cast<const T*>(b.data) + column * b.rows;
        const T* const bias = biases == nullptr ? nullptr : biases + column;
        const Rows c{product.c.origin + bytes(column), product.c.offsets + row};
        if (columns % lanes != 0) {
          multiply_ragged(product, row, rows, panel, c, bias, columns);
          continue;
        }
        const bool looks_ahead = lookahead.next < lookahead.end && columns == tile_vectors * lanes;
        lookahead.next = find_tile(rows, columns / lanes, looks_ahead)(product, row, panel, c, bias, product.accumulate,
                                                                       lookahead.next);
      }
    }
  }

  template <int rows, int vectors, class Tag>
  static HWY_INLINE void multiply_channels(Tag d, const PatchProduct& product, std::int64_t first, const Rows& b,
                                           std::int64_t column) {
    constexpr std::int64_t step = lanes_of<Tag>;
    hn::Vec<Tag> sums[rows][vectors];
    Offset a[rows];
    const T* const bias = product.accumulate ? nullptr : reinterpret_cast<const T*>(product.bias);
#pragma GCC unroll 4
    for (int row = 0; row < rows; ++row) {
      a[row] = product.a.origin + product.a.offsets[first + row] + bytes(column);
#pragma GCC unroll 2
      for (int vector = 0; vector < vectors; ++vector)
        sums[row][vector] = bias == nullptr ? hn::Zero(d) : hn::LoadU(d, bias + column + vector * step);
    }
    for (const Span& span : product.spans) {
      for (std::int64_t k = span.begin; k < span.end; ++k) {
#pragma GCC unroll 2
        for (int vector = 0; vector < vectors; ++vector) {
          const auto factor = hn::LoadU(d, at(b.origin + b.offsets[k]) + column + vector * step);
#pragma GCC unroll 4
          for (int row = 0; row < rows; ++row) {
            sums[row][vector] =
                hn::MulAdd(hn::LoadU(d, at(a[row] + product.a_depth[k]) + vector * step), factor, sums[row][vector]);
          }
        }
      }
    }
#pragma GCC unroll 4
    for (int row = 0; row < rows; ++row) {
      T* const to = at(product.c.origin + product.c.offsets[first + row]) + column;
#pragma GCC unroll 2
      for (int vector = 0; vector < vectors; ++vector) {
        const auto sum = sums[row][vector];
        hn::StoreU(product.accumulate ? hn::Add(sum, hn::LoadU(d, to + vector * step)) : sum, d, to + vector * step);
      }
    }
  }

  /// The arguments are passed by value, so that the compiler knows that the stores do not alias them.
  template <int rows>
  static void multiply_channel_rows(PatchProduct product, std::int64_t first, Rows b) {
    std::int64_t done = 0;
    for (; done + 2 * lanes <= product.columns; done += 2 * lanes)
      multiply_channels<rows, 2>(D(), product, first, b, done);
    for_each_vector(
        product.columns, [&](auto d, std::int64_t column) { multiply_channels<rows, 1>(d, product, first, b, column); },
        done);
  }

  static void multiply_by_channel(const PatchProduct& product, const Rows& b) {
    constexpr std::array functions{multiply_channel_rows<1>, multiply_channel_rows<2>, multiply_channel_rows<3>,
                                   multiply_channel_rows<channel_rows>};
    for (std::int64_t row = 0, rows = 0; row < product.rows; row += rows) {
      rows = next_tile_rows(product.rows - row, channel_rows);
      functions[static_cast<std::size_t>(rows - 1)](product, row, b);
    }
  }

  template <int vectors>
  static void pack_panel(T* to, Rows from, std::int64_t rows) {
    // The rows may come from main memory, and are too short for the hardware prefetcher.
    constexpr std::int64_t lead = stream_lead_bytes / (vectors * lanes * std::int64_t{sizeof(T)});
    for (std::int64_t row = 0; row < rows; ++row, to += vectors * lanes) {
      const T* const source = at(from.origin + from.offsets[row]);
      const T* const later = at(from.origin + from.offsets[std::min(row + lead, rows - 1)]);
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        prefetch<2>(later + vector * lanes, 0);
        hn::Store(hn::LoadU(D(), source + vector * lanes), D(), to + vector * lanes);
      }
    }
  }

  static void pack(const Panels& to, const Rows& from, std::int64_t columns) {
    constexpr std::array whole{pack_panel<1>, pack_panel<2>, pack_panel<3>, pack_panel<4>};
    // Several panels take turns, so that their rows are read in nearly the order of memory.
    const std::int64_t step = columns > to.width ? 8 : to.rows;
    for (std::int64_t top = 0; top < to.rows; top += step) {
      const std::int64_t rows = std::min(step, to.rows - top);
      for (std::int64_t first = 0; first < columns; first += to.width) {
        const std::int64_t count = std::min(to.width, columns - first);
        const std::int64_t vectors = (count + lanes - 1) / lanes;
        T* packed = reinterpret_cast<T*>(to.data) + first * to.rows + top * vectors * lanes;
        const Rows source{from.origin + bytes(first), from.offsets + top};
        if (count == vectors * lanes) {
          whole[static_cast<std::size_t>(vectors - 1)](packed, source, rows);
          continue;
        }
        for (std::int64_t row = 0; row < rows; ++row, packed += vectors * lanes) {
          hn::Store(hn::Zero(D()), D(), packed + (vectors - 1) * lanes);
          for_each_vector(count, [&](auto d, std::int64_t column) {
            hn::StoreU(hn::LoadU(d, at(source.origin + source.offsets[row]) + column), d, packed + column);
          });
        }
      }
    }
  }

  static void add_rows(std::byte* to, const Rows& from, std::int64_t count, std::int64_t columns) {
    for_each_vector(columns, [&](auto d, std::int64_t column) {
      const auto load = [&](std::int64_t row) { return hn::LoadU(d, at(from.origin + from.offsets[row]) + column); };
      auto sum = hn::Zero(d);
      std::int64_t row = 0;
      for (; row + 4 <= count; row += 4)
        sum = hn::Add(sum, hn::Add(hn::Add(load(row), load(row + 1)), hn::Add(load(row + 2), load(row + 3))));
      for (; row < count; ++row) sum = hn::Add(sum, load(row));
      T* const total = reinterpret_cast<T*>(to) + column;
      hn::StoreU(hn::Add(hn::LoadU(d, total), sum), d, total);
    });
  }

  static ConvKernels kernels(DType lane) {
    return {lane, lanes, tile_vectors, multiply, multiply_by_channel, pack, add_rows};
  }
};

}  // namespace

ConvKernels conv_kernels_for(DType dtype) {
  return keeps_float64 && dtype == DType::float64 ? Conv<double>::kernels(dtype) : Conv<float>::kernels(DType::float32);
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::ConvKernels tenslet::detail::find_conv_kernels(DType dtype) {
  static constexpr auto finders = TENSLET_PER_TARGET(conv_kernels_for);
  return finders[target_index()](dtype);
}
#endif
