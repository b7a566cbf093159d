#include "backends/cpu/products/prepacked/winograd_tiles.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/products/winograd_matrices.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/prepacked/winograd_tiles.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/products/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// Calls `visit` with each index below `count`, as a constant.
template <int count, class Visit>
HWY_INLINE void unrolled(Visit visit) {
  if constexpr (count > 0) {
    unrolled<count - 1>(visit);
    visit(std::integral_constant<int, count - 1>());
  }
}

HWY_INLINE FloatVector splat(double value) { return hn::Set(Floats(), static_cast<float>(value)); }

/// The first `count` lanes, or all if there are as many.
HWY_INLINE FloatVector load_up_to(const float* from, std::int64_t count) {
  return count >= float_lanes ? hn::LoadU(Floats(), from) : load_first(from, count);
}

/// `sum(polynomial[power] * x[power + shift])` over every other power, down from `top`, whose coefficient is 1.
template <int points, int index, int top, int shift>
HWY_INLINE FloatVector alternate_terms(const FloatVector* x) {
  constexpr Coefficients polynomial = vanishing_polynomial(points, index);
  FloatVector sum = x[top + shift];
  unrolled<top / 2>([&](auto term) {
    constexpr int power = top - 2 - 2 * term;
    if constexpr (polynomial[power] != 0) sum = hn::MulAdd(splat(polynomial[power]), x[power + shift], sum);
  });
  return sum;
}

/// The input transform B^T along one axis. The rows for the points `p` and `-p` are `even + p * odd` and
/// `even - p * odd`, where `odd` is `even` with its coefficients moved down by one power, so each pair shares its work.
template <int points>
HWY_INLINE void line_to_points(FloatVector* to, const FloatVector* x) {
  to[0] = alternate_terms<points, 0, points - 2, 0>(x);
  to[points - 1] = alternate_terms<points, 0, points - 2, 1>(x);
  unrolled<points / 2 - 1>([&](auto pair) {
    constexpr int index = 2 * pair + 1;
    constexpr double point = point_at(points, index);
    const FloatVector even = alternate_terms<points, index, points - 2, 0>(x);
    const FloatVector odd = alternate_terms<points, index, points - 2, -1>(x);
    to[index] = hn::MulAdd(splat(point), odd, even);
    to[index + 1] = hn::NegMulAdd(splat(point), odd, even);
  });
}

/// The output transform A^T along one axis. Even outputs take the sums of opposite points, and odd ones the
/// differences.
template <int points, int outputs>
HWY_INLINE void points_to_line(FloatVector* to, const FloatVector* x) {
  unrolled<outputs>([&](auto output) {
    unrolled<points / 2 - 1>([&](auto pair) {
      constexpr int index = 2 * pair + 1;
      constexpr double factor = share_in_output({outputs, points - outputs + 1}, index, decltype(output)::value);
      const FloatVector both = output % 2 == 0 ? hn::Add(x[index], x[index + 1]) : hn::Sub(x[index], x[index + 1]);
      if (pair == 0 && output != 0 && output != outputs - 1) {
        to[output] = hn::Mul(splat(factor), both);
      } else {
        const FloatVector sum = pair != 0 ? to[output] : x[output == 0 ? 0 : points - 1];
        to[output] = factor == 1 ? hn::Add(both, sum) : hn::MulAdd(splat(factor), both, sum);
      }
    });
  });
}

template <int outputs, int taps, bool is_square>
struct Transforms {
  static constexpr int points = outputs + taps - 1;
  static constexpr int point_rows = is_square ? points : 1;
  static constexpr int output_rows = is_square ? outputs : 1;

  static HWY_INLINE FloatVector point_of_taps(auto point, const FloatVector* x) {
    FloatVector sum = hn::Zero(Floats());
    unrolled<taps>([&](auto tap) {
      constexpr double share = share_of_tap({outputs, taps}, decltype(point)::value, tap);
      if constexpr (share != 0) sum = hn::MulAdd(splat(share), x[tap], sum);
    });
    return sum;
  }

  static HWY_FLATTEN void taps_to_points(float* to, std::int64_t stride, const float* from) {
    constexpr int tap_rows = is_square ? taps : 1;
#pragma GCC unroll 1
    for (std::int64_t lane = 0; lane < strip_width; lane += float_lanes) {
      FloatVector halfway[points][tap_rows];
      unrolled<tap_rows>([&](auto row) {
        FloatVector line[taps];
        unrolled<taps>(
            [&](auto tap) { line[tap] = hn::LoadU(Floats(), from + (row * taps + tap) * strip_width + lane); });
        unrolled<points>([&](auto column) { halfway[column][row] = point_of_taps(column, line); });
      });
#pragma GCC unroll 1
      for (int column = 0; column < points; ++column) {
        unrolled<point_rows>([&](auto row) {
          FloatVector value = halfway[column][0];
          if constexpr (is_square) value = point_of_taps(row, halfway[column]);
          hn::StoreU(value, Floats(), to + (row * points + column) * stride + lane);
        });
      }
    }
  }

  template <bool is_whole>
  static HWY_INLINE void vector_to_points(float* to, std::int64_t stride, const float* const* pixels,
                                          std::int64_t channel, std::int64_t lanes, std::int64_t lead_bytes) {
    FloatVector halfway[points][point_rows];
    unrolled<point_rows>([&](auto row) {
      FloatVector line[points];
      FloatVector values[points];
      unrolled<points>([&](auto column) {
        const float* const from = pixels[row * points + column] + channel;
        line[column] = is_whole ? hn::LoadU(Floats(), from) : load_first(from, lanes);
        if (column < outputs) prefetch<2>(from, lead_bytes);
      });
      line_to_points<points>(values, line);
      unrolled<points>([&](auto column) { halfway[column][row] = values[column]; });
    });
    unrolled<points>([&](auto column) {
      FloatVector values[point_rows];
      if constexpr (is_square) {
        line_to_points<points>(values, halfway[column]);
      } else {
        values[0] = halfway[column][0];
      }
      unrolled<point_rows>([&](auto row) { hn::Store(values[row], Floats(), to + (row * points + column) * stride); });
    });
  }

  static HWY_FLATTEN void to_points(float* to, std::int64_t stride, const float* const* table,
                                    std::int64_t table_stride, std::int64_t channels, std::int64_t lead_bytes) {
    const float* pixels[point_rows * points];
    for (int pixel = 0; pixel < point_rows * points; ++pixel) pixels[pixel] = table[pixel * table_stride];
    std::int64_t channel = 0;
    for (; channel + float_lanes <= channels; channel += float_lanes)
      vector_to_points<true>(to + channel, stride, pixels, channel, float_lanes, lead_bytes);
    if (channel < channels)
      vector_to_points<false>(to + channel, stride, pixels, channel, channels - channel, lead_bytes);
  }

  static HWY_FLATTEN bool to_pixels(const ResultTile& given, const float* from, std::int64_t stride) {
    const Floats d;
    const ResultTile tile = given;
    const Destination& to = tile.to;
    const Clamp clamp(*to.epilogue);
    FloatVector faults = hn::Zero(d);
    for (std::int64_t channel = 0; channel < to.columns; channel += float_lanes) {
      const std::int64_t lanes = std::min(float_lanes, to.columns - channel);
      FloatVector halfway[output_rows][points];
      unrolled<points>([&](auto column) {
        FloatVector line[point_rows];
        FloatVector values[output_rows];
        unrolled<point_rows>(
            [&](auto row) { line[row] = hn::Load(d, from + (row * points + column) * stride + channel); });
        if constexpr (is_square) {
          points_to_line<points, outputs>(values, line);
        } else {
          values[0] = line[0];
        }
        unrolled<output_rows>([&](auto row) { halfway[row][column] = values[row]; });
      });
      const FloatVector bias = to.bias != nullptr ? load_up_to(to.bias + channel, lanes) : hn::Zero(d);
      for (std::int64_t row = 0; row < std::min<std::int64_t>(tile.height, output_rows); ++row) {
        FloatVector values[outputs];
        points_to_line<points, outputs>(values, halfway[row]);
        // Multiplying by 0 gives NaN for what is not finite. Every point adds to the first pixel of a row or to the
        // last, so those two are enough to check.
        faults = hn::MulAdd(hn::Add(values[0], values[outputs - 1]), hn::Zero(d), faults);
        unrolled<outputs>([&](auto column) {
          if (column >= tile.width) return;
          const std::int64_t at = row * tile.row_stride + column * to.stride + channel;
          prefetch(to.result + at, 2 * outputs * to.stride * 4);
          FloatVector value = hn::Add(values[column], bias);
          if (to.residual != nullptr) value = hn::Add(value, load_up_to(to.residual + at, lanes));
          if (lanes == float_lanes) return hn::StoreU(clamp(value), d, to.result + at);
          store_first(clamp(value), to.result + at, lanes);
        });
      }
    }
    for (std::int64_t row = 0; needs_activate(*to.epilogue) && row < tile.height; ++row)
      activate(*to.epilogue, to.result + row * tile.row_stride, to.stride, tile.width, to.columns);
    return hn::AllFalse(d, hn::IsNaN(faults));
  }

  static constexpr TileTransforms all{taps_to_points, to_points, to_pixels};
};

}  // namespace

TileTransforms tile_transforms_for(const WinogradForm& form) {
  if (form.is_square) return form.outputs == 4 ? Transforms<4, 3, true>::all : Transforms<2, 3, true>::all;
  return form.taps == 3 ? Transforms<4, 3, false>::all : Transforms<4, 5, false>::all;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::TileTransforms tenslet::detail::find_tile_transforms(const WinogradForm& form) {
  static constexpr auto finders = TENSLET_PER_TARGET(tile_transforms_for);
  return finders[target_index()](form);
}
#endif
