#include "backends/cpu/products/conv/winograd_transforms.h"

#include <algorithm>
#include <array>

#include "backends/cpu/products/winograd_matrices.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

constexpr WinogradForm f4_3{.outputs = tile_pixels, .taps = 3};
static_assert(f4_3.points() == tile_points);

/// What a transform takes to the points, or back: six input pixels, three taps, or four output pixels.
enum class Basis : std::uint8_t { patches, taps, results };

constexpr std::size_t rows_of(Basis basis) { return basis == Basis::patches ? 6 : basis == Basis::taps ? 3 : 4; }

/// The matrix of the input transform (B^T), the filter transform (G) or the output transform (A), by point and row.
constexpr std::array<std::array<float, 6>, 6> matrix_of(Basis basis) {
  std::array<std::array<float, 6>, 6> matrix{};
  for (int point = 0; point < tile_points; ++point) {
    for (std::size_t row = 0; row < rows_of(basis); ++row) {
      const double factor = basis == Basis::patches ? vanishing_polynomial(f4_3.points(), point)[row]
                            : basis == Basis::taps  ? share_of_tap(f4_3, point, static_cast<int>(row))
                                                    : share_in_output(f4_3, point, static_cast<int>(row));
      matrix[static_cast<std::size_t>(point)][row] = static_cast<float>(factor);
    }
  }
  return matrix;
}

template <Basis basis, bool to_points>
struct Transformer {
  static constexpr std::size_t inputs = to_points ? rows_of(basis) : 6;
  static constexpr std::size_t outputs = to_points ? 6 : rows_of(basis);
  static constexpr auto matrix = matrix_of(basis);

  /// One bit for each row of a tile that lies within the line.
  static HWY_INLINE unsigned present_rows(const Strip& strip, std::int64_t tile) {
    const std::int64_t first = strip.first + tile * tile_pixels;
    const auto below = [](std::int64_t count) { return (1U << std::clamp<std::int64_t>(count, 0, 6)) - 1; };
    return below(strip.extent - first) & ~below(-first);
  }

  /// Returns 0 in the lanes whose results are finite, and NaN in the others.
  template <class D>
  static HWY_INLINE hn::Vec<D> run_vector(D d, Offset to, Offset to_stride, Offset from, Offset from_stride,
                                          unsigned present, const float* bias) {
    hn::Vec<D> values[inputs];
#pragma GCC unroll 6
    for (std::size_t row = 0; row < inputs; ++row) {
      values[row] = to_points && (present >> row & 1U) == 0
                        ? hn::Zero(d)
                        : hn::LoadU(d, reinterpret_cast<const float*>(from + row * from_stride));
    }
    if constexpr (basis != Basis::taps) {
#pragma GCC unroll 4
      for (std::size_t row = 0; row < tile_pixels; ++row)
        prefetch<2>(reinterpret_cast<const void*>(to_points ? from + row * from_stride : to + row * to_stride),
                    2 * stream_lead_bytes);
    }
    auto faults = hn::Zero(d);
#pragma GCC unroll 6
    for (std::size_t output = 0; output < outputs; ++output) {
      if (!to_points && (present >> output & 1U) == 0) continue;
      auto sum = hn::Zero(d);
#pragma GCC unroll 6
      for (std::size_t input = 0; input < inputs; ++input) {
        const float factor = to_points ? matrix[output][input] : matrix[input][output];
        if (factor != 0) sum = hn::MulAdd(hn::Set(d, factor), values[input], sum);
      }
      if constexpr (!to_points) {
        if (bias != nullptr) sum = hn::Add(sum, hn::LoadU(d, bias));
        faults = hn::MulAdd(sum, hn::Zero(d), faults);
      }
      hn::StoreU(sum, d, reinterpret_cast<float*>(to + output * to_stride));
    }
    return faults;
  }

  static bool run(const Strip& to_strip, const Strip& from_strip, std::int64_t tiles, std::int64_t columns,
                  const float* bias) {
    using D = hn::ScalableTag<float>;
    const Strip to = to_strip;
    const Strip from = from_strip;
    auto faults = hn::Zero(D());
    float fault = 0;
    for (std::int64_t tile = 0; tile < tiles; ++tile) {
      const unsigned present = present_rows(to_points ? from : to, tile);
      const auto run_at = [&](auto d, std::int64_t column) {
        const Offset bytes = static_cast<Offset>(column) * sizeof(float);
        return run_vector(d, to.origin + static_cast<Offset>(tile) * to.tile_stride + bytes, to.row_stride,
                          from.origin + static_cast<Offset>(tile) * from.tile_stride + bytes, from.row_stride, present,
                          bias == nullptr ? nullptr : bias + column);
      };
      std::int64_t column = 0;
      for (; column + lanes_of<D> <= columns; column += lanes_of<D>) faults = hn::Add(faults, run_at(D(), column));
      if (column < columns && column > 0) {
        // The last vector moves back to end at the edge.
        faults = hn::Add(faults, run_at(D(), columns - lanes_of<D>));
        continue;
      }
      for (; column < columns; ++column) fault += hn::GetLane(run_at(hn::CappedTag<float, 1>(), column));
    }
    return to_points || fault + sum_of_lanes(D(), faults) == 0;
  }
};

}  // namespace

constexpr WinogradTransforms winograd_transforms{
    Transformer<Basis::patches, true>::run, Transformer<Basis::taps, true>::run,
    Transformer<Basis::results, false>::run, Transformer<Basis::taps, false>::run,
    Transformer<Basis::results, true>::run};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::WinogradTransforms tenslet::detail::find_winograd_transforms() {
  static constexpr auto transforms = TENSLET_PER_TARGET(winograd_transforms);
  return transforms[target_index()];
}
#endif
