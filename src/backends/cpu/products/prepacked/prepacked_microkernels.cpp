#include "backends/cpu/products/prepacked/prepacked_microkernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/simd/config.h"
#include "layout/packed_weight.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/prepacked/prepacked_microkernels.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/products/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

constexpr int strip_vectors = strip_width / float_lanes;
constexpr int most_strips = strip_vectors == 1 ? 4 : 1;
/// The accumulators. The other vector registers hold a row of the panel, and an element of the left operand.
constexpr int most_sums = has_many_registers ? 24 : 12;
/// With AVX-512 a strip is one vector, and a partial strip takes masked loads and stores at no cost.
constexpr bool masks_strips = strip_vectors == 1;
/// The steps along the depth between two rounds of prefetching.
constexpr std::int64_t round_steps = 4;
constexpr std::int64_t line_bytes = 64;
/// The prefetch distance of the weights, from the level-2 cache to level 1.
constexpr std::int64_t weight_lead_bytes = 8 * line_bytes;

/// Each row takes a general register for its address.
constexpr int most_rows(int strips) { return std::min(8, most_sums / (strips * strip_vectors)); }

alignas(64) constexpr float no_bias[most_strips * strip_width] = {};

/// `sum += a * b`. Left to itself, GCC moves the sums from register to register, and spills some.
HWY_INLINE void add_product(FloatVector& sum, FloatVector a, FloatVector b) {
#if HWY_ARCH_X86 && HWY_NATIVE_FMA
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  sum = FloatVector{raw};
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// The state of the software prefetching that is interleaved with a tile's arithmetic.
struct Prefetcher {
  /// Each round prefetches a cache line of each of the next strips, and advances by `step` bytes.
  std::uintptr_t address;
  std::uintptr_t step;
  /// The steps along the depth between prefetching one row of the next tile and the next row; 0 prefetches none.
  std::int64_t burst;
};

template <int rows, int strips>
struct Tile {
  static constexpr int vectors = strips * strip_vectors;
  /// A wide tile prefetches the next tile's rows one at a time, since so many requests at once would stall its own
  /// loads.
  static constexpr bool is_wide = strips > 1;
  using Sums = FloatVector[rows][vectors];

  static HWY_INLINE FloatVector load(const float* row, int vector, std::int64_t last_lanes) {
    if (masks_strips && vector == vectors - 1) return load_first(row + vector * float_lanes, last_lanes);
    return hn::LoadU(Floats(), row + vector * float_lanes);
  }

  static HWY_INLINE void add_step(Sums& sums, const float* const (&left)[rows], std::int64_t index, const float* right,
                                  std::int64_t strip_stride) {
    const Floats d;
    FloatVector weights[vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < vectors; ++vector) {
      weights[vector] =
          hn::LoadU(d, right + vector / strip_vectors * strip_stride + vector % strip_vectors * float_lanes);
      if (vector % strip_vectors == 0) prefetch(right + vector / strip_vectors * strip_stride, weight_lead_bytes);
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      const FloatVector factor = hn::Set(d, left[row][index]);
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) add_product(sums[row][vector], factor, weights[vector]);
    }
  }

  /// Calls `visit(row, vector)`, unrolled.
  template <class Visit>
  static HWY_INLINE void for_each_sum(Visit visit) {
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) visit(row, vector);
    }
  }

  /// Prefetches `count` rows of whichever of the input, the result and the residual are not in the cache.
  template <int count>
  static HWY_INLINE void ask_for_rows(const PanelProduct& product, std::int64_t first) {
    const SegmentedRows& left = product.left;
    if (left.is_cold && first + count <= left.rows) {
      // Only the last tap's segment is new: earlier pixels have read the others. On a long row the hardware prefetcher
      // takes over.
      const float* const* const starts = left.starts + (left.segments - 1) * left.stride + first;
      const std::int64_t length = std::min(left.length, 4 * strip_width);
#pragma GCC unroll 1
      for (std::int64_t index = 0; index < length; index += strip_width) {
#pragma GCC unroll 8
        for (int row = 0; row < count; ++row) prefetch(starts[row], (left.offset + index) * 4);
      }
    }
    const auto ask = [&](const float* data) {
#pragma GCC unroll 16
      for (int line = 0; line < count * strips; ++line)
        prefetch(data, (first + line / strips) * product.to.stride * 4 + line % strips * line_bytes);
    };
    if (product.to.is_cold) ask(product.to.result);
    if (product.to.residual != nullptr) ask(product.to.residual);
  }

  /// The tiles from row `begin` up to row `end`.
  static HWY_FLATTEN void multiply(const PanelProduct& product, std::int64_t begin, std::int64_t end,
                                   Prefetcher& prefetcher) {
    const Destination& to = product.to;
    const std::int64_t last_lanes = to.columns - (strips - 1) * strip_width;
    const std::int64_t strip_stride = product.strip_stride;
    const std::int64_t ahead_stride = product.next.stride;
    const std::uintptr_t ahead_step = prefetcher.step;
    std::uintptr_t ahead = prefetcher.address;
    for (std::int64_t first = begin; first < end; first += rows) {
      Sums sums;
      {
        const float* const start = product.resumes ? to.result + first * to.stride : to.bias ? to.bias : no_bias;
        const std::int64_t stride = product.resumes ? to.stride : 0;
        for_each_sum([&](int row, int vector) { sums[row][vector] = load(start + row * stride, vector, last_lanes); });
      }

      const float* right = product.strips;
      std::int64_t asked_rows = is_wide && prefetcher.burst > 0 ? 0 : rows;
      if (!is_wide) ask_for_rows<rows>(product, first + rows);
      for (std::int64_t segment = 0; segment < product.left.segments; ++segment) {
        const float* left[rows];
#pragma GCC unroll 8
        for (int row = 0; row < rows; ++row)
          left[row] = product.left.starts[segment * product.left.stride + first + row];
        std::int64_t index = product.left.offset;
        const std::int64_t stop = index + product.left.length;
        const std::int64_t rounds_stop = stop - (product.left.length & (round_steps - 1));
        while (index != rounds_stop) {
          std::int64_t pause = rounds_stop;
          if (asked_rows < rows) {
            ask_for_rows<1>(product, first + rows + asked_rows++);
            pause = std::min(pause, index + prefetcher.burst);
          }
#pragma GCC unroll 1
          do {
#pragma GCC unroll 4
            for (int step = 0; step < round_steps; ++step)
              add_step(sums, left, index + step, right + step * strip_width, strip_stride);
#pragma GCC unroll 4
            for (int strip = 0; strip < strips; ++strip)
              prefetch<2>(reinterpret_cast<const void*>(ahead), strip * ahead_stride);
            ahead += ahead_step;
            index += round_steps;
            right += round_steps * strip_width;
          } while (index != pause);
        }
#pragma GCC unroll 1
        for (; index < stop; ++index, right += strip_width) add_step(sums, left, index, right, strip_stride);
      }

      while (asked_rows < rows) ask_for_rows<1>(product, first + rows + asked_rows++);
      const std::int64_t stride = to.stride;
      if (to.residual != nullptr) {
        const float* const residual = to.residual + first * stride;
        for_each_sum([&](int row, int vector) {
          sums[row][vector] = hn::Add(sums[row][vector], load(residual + row * stride, vector, last_lanes));
        });
      }
      if (to.epilogue != nullptr && to.epilogue->activation == Activation::clip) {
        const Clamp clamp(*to.epilogue);
        for_each_sum([&](int row, int vector) { sums[row][vector] = clamp(sums[row][vector]); });
      }
      float* const result = to.result + first * stride;
      for_each_sum([&](int row, int vector) {
        float* const address = result + row * stride + vector * float_lanes;
        if (masks_strips && vector == vectors - 1) return store_first(sums[row][vector], address, last_lanes);
        hn::StoreU(sums[row][vector], Floats(), address);
      });
    }
    prefetcher.address = ahead;
  }
};

template <std::size_t... index>
constexpr auto tile_table(std::index_sequence<index...> /*indices*/) {
  return std::array{Tile<std::min<int>(index / most_strips + 1, most_rows(index % most_strips + 1)),
                         index % most_strips + 1>::multiply...};
}

void multiply_whole(const PanelProduct& product) {
  static constexpr auto table = tile_table(std::make_index_sequence<std::size_t{most_rows(1)} * most_strips>());
  // Divisions of 32 bits are several times quicker, and a block of rows is short.
  const auto rows = static_cast<std::uint32_t>(product.left.rows);
  const auto strips = static_cast<std::uint32_t>(product.to.columns + strip_width - 1) / std::uint32_t{strip_width};
  const auto limit = static_cast<std::uint32_t>(most_rows(static_cast<int>(strips)));
  const std::uint32_t tiles = (rows + limit - 1) / limit;

  const auto rounds = static_cast<std::uint32_t>(product.left.segments * (product.left.length / round_steps));
  Prefetcher prefetcher{reinterpret_cast<std::uintptr_t>(no_bias), 0, 0};
  if (product.next.bytes > 0 && rounds > 0) {
    prefetcher.address = reinterpret_cast<std::uintptr_t>(product.next.data);
    prefetcher.step = (static_cast<std::uint32_t>(product.next.bytes) + tiles * rounds - 1) / (tiles * rounds);
  }
  if ((product.to.is_cold || product.left.is_cold))
    prefetcher.burst = std::clamp<std::int64_t>(rounds / 8, 1, 4) * round_steps;

  // The tiles differ by one row at most, since one of few rows cannot keep the multipliers busy.
  const std::uint32_t height = rows / tiles;
  const std::uint32_t tall_rows = rows % tiles * (height + 1);
  if (tall_rows > 0) table[height * most_strips + strips - 1](product, 0, tall_rows, prefetcher);
  table[(height - 1) * most_strips + strips - 1](product, tall_rows, rows, prefetcher);
  const Destination& to = product.to;
  if (to.epilogue != nullptr && needs_activate(*to.epilogue))
    activate(*to.epilogue, to.result, to.stride, rows, to.columns);
}

/// Without masked stores, a panel that ends inside a strip is computed in a buffer and copied out.
void multiply_aside(const PanelProduct& product) {
  constexpr std::int64_t height = std::int64_t{2} * most_rows(1);
  const Destination& to = product.to;
  alignas(64) float sums[height * strip_width] = {};
  alignas(64) float residual[height * strip_width] = {};
  alignas(64) float bias[strip_width] = {};
  const auto move_rows = [&](float* destination, std::int64_t destination_stride, const float* source,
                             std::int64_t source_stride, std::int64_t rows) {
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(source + row * source_stride, to.columns, destination + row * destination_stride);
  };
  if (to.bias != nullptr) move_rows(bias, 0, to.bias, 0, 1);
  PanelProduct part = product;
  part.to = {sums, strip_width, strip_width, bias, to.residual != nullptr ? residual : nullptr, to.epilogue};
  part.next = {};
  for (std::int64_t first = 0; first < product.left.rows; first += height) {
    part.left.starts = product.left.starts + first;
    part.left.rows = std::min(height, product.left.rows - first);
    float* const result = to.result + first * to.stride;
    if (product.resumes) move_rows(sums, strip_width, result, to.stride, part.left.rows);
    if (to.residual != nullptr)
      move_rows(residual, strip_width, to.residual + first * to.stride, to.stride, part.left.rows);
    multiply_whole(part);
    move_rows(result, to.stride, sums, strip_width, part.left.rows);
  }
}

void multiply(const PanelProduct& product) {
  masks_strips || product.to.columns == strip_width ? multiply_whole(product) : multiply_aside(product);
}

}  // namespace

constexpr PanelKernel panel_kernel{most_strips, multiply};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::PanelKernel tenslet::detail::find_panel_kernel() {
  static constexpr auto kernels = TENSLET_PER_TARGET(panel_kernel);
  return kernels[target_index()];
}
#endif
