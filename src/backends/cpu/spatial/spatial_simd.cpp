#include "backends/cpu/spatial/spatial_simd.h"

#include <limits>
#include <type_traits>

#include "backends/cpu/simd/config.h"
#include "base/tailoring.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/spatial/spatial_simd.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/spatial/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::spatial::HWY_NAMESPACE {
namespace {

HWY_INLINE std::int64_t line_offset(const Block& block, std::int64_t depth, std::int64_t row) {
  return block.offset + depth * block.strides[0] + row * block.strides[1];
}

template <class D>
HWY_INLINE void store_places(D d, hn::Vec<D> places, void* data, std::int64_t offset, bool wide) {
  const hn::Rebind<std::uint8_t, D> bytes;
  const hn::Rebind<std::uint32_t, D> words;
  if (!wide) return hn::StoreU(hn::TruncateTo(bytes, places), bytes, static_cast<std::uint8_t*>(data) + offset);
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    hn::StoreU(places, d, static_cast<std::uint32_t*>(data) + offset);
  } else {
    hn::StoreU(hn::TruncateTo(words, places), words, static_cast<std::uint32_t*>(data) + offset);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_places(D d, const void* data, std::int64_t offset, bool wide) {
  const hn::Rebind<std::uint8_t, D> bytes;
  const hn::Rebind<std::uint32_t, D> words;
  const auto places = wide ? hn::LoadU(words, static_cast<const std::uint32_t*>(data) + offset)
                           : hn::PromoteTo(words, hn::LoadU(bytes, static_cast<const std::uint8_t*>(data) + offset));
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return places;
  } else {
    return hn::PromoteTo(d, places);
  }
}

/// The lanes in which a later value does not replace the running maximum.
template <class V>
HWY_INLINE auto holds_out(V best, V value) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::Or(hn::Le(value, best), hn::IsNaN(best));
  } else {
    return hn::Not(hn::Gt(value, best));
  }
}

/// One line of maxima, for a group of channels.
template <bool with_places>
struct PoolLine {
  template <int vectors, class D>
  static HWY_NOINLINE void run(D d, std::int64_t channel, const PoolTile& tile, std::int64_t depth, std::int64_t row) {
    using T = hn::TFromD<D>;
    using Limits = std::numeric_limits<T>;
    using Place = hwy::MakeUnsigned<T>;
    const hn::Rebind<Place, D> unsigned_lanes;
    // Local copies, or the compiler would reload them after each byte store, which may alias anything.
    const auto [deep, high, wide] = tile.axes;
    const Block source = tile.source;
    const Block result = tile.result;
    const Block places = tile.places;
    const bool wide_places = tile.wide_places;
    const Positions columns = tile.box[2];
    const Positions layers = deep.windows[depth];
    const Positions lines = high.windows[row];
    const std::int64_t corner = line_offset(source, layers.first, lines.first) + channel;
    const std::int64_t result_line = line_offset(result, depth, row) + channel;
    const std::int64_t places_line = line_offset(places, depth, row) + channel;
    const std::int64_t layer_step = deep.dilation * source.strides[0];
    const std::int64_t line_step = high.dilation * source.strides[1];
    const std::int64_t tap_step = wide.dilation * source.strides[2];

    for (std::int64_t column = columns.first; column < columns.first + columns.count; ++column) {
      const Positions taps = wide.windows[column];
      hn::Vec<D> best[vectors];
      hn::Vec<decltype(unsigned_lanes)> best_place[vectors];
      for (int vector = 0; vector < vectors; ++vector) {
        best[vector] = hn::Set(d, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
        best_place[vector] = hn::Zero(unsigned_lanes);
      }
      for (std::int64_t layer = 0; layer < layers.count; ++layer) {
        for (std::int64_t line = 0; line < lines.count; ++line) {
          std::int64_t offset = corner + layer * layer_step + line * line_step + taps.first * source.strides[2];
          const std::int64_t first_place = layer * deep.place_step + line * high.place_step;
          for (std::int64_t tap = 0; tap < taps.count; ++tap, offset += tap_step) {
            const T* const from = static_cast<const T*>(source.data) + offset;
            const auto place = hn::Set(unsigned_lanes, static_cast<Place>(first_place + tap));
            for (int vector = 0; vector < vectors; ++vector) {
              const hn::Vec<D> value = hn::LoadU(d, from + vector * lanes_of<D>);
              const auto kept = holds_out(best[vector], value);
              best[vector] = hn::IfThenElse(kept, best[vector], value);
              if constexpr (with_places)
                best_place[vector] = hn::IfThenElse(hn::RebindMask(unsigned_lanes, kept), best_place[vector], place);
            }
          }
        }
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        const std::int64_t lane = vector * lanes_of<D>;
        hn::StoreU(best[vector], d, static_cast<T*>(result.data) + (result_line + column * result.strides[2] + lane));
        if constexpr (with_places) {
          store_places(unsigned_lanes, best_place[vector], places.data, places_line + column * places.strides[2] + lane,
                       wide_places);
        }
      }
    }
  }
};

/// Where an element comes in a window that spans it, or -1 if a dilated window steps over it.
HWY_INLINE std::int64_t place_along(const WindowAxis& axis, std::int64_t window, std::int64_t position) {
  const std::int64_t distance = position - axis.windows[window].first;
  if (HWY_LIKELY(axis.dilation == 1)) return distance;
  return distance % axis.dilation == 0 ? distance / axis.dilation : -1;
}

/// One line of an unpooled result, for a group of channels. Each element collects from the windows that it won, so it
/// is written once, and needs no zeros beforehand.
struct UnpoolLine {
  template <int vectors, class D>
  static HWY_NOINLINE void run(D d, std::int64_t channel, const PoolTile& tile, std::int64_t depth, std::int64_t row) {
    using T = hn::TFromD<D>;
    using Place = hwy::MakeUnsigned<T>;
    const hn::Rebind<Place, D> unsigned_lanes;
    const auto [deep, high, wide] = tile.axes;
    const Block source = tile.source;
    const Block result = tile.result;
    const Block places = tile.places;
    const bool wide_places = tile.wide_places;
    const Positions columns = tile.box[2];
    const Positions layers = deep.covers[depth];
    const Positions lines = high.covers[row];
    T* const to = static_cast<T*>(result.data);
    const std::int64_t result_line = line_offset(result, depth, row) + channel;

    // Each line of windows takes a pass over the result's line, which stays in the cache.
    bool is_first = true;
    for (std::int64_t layer = layers.first; layer < layers.first + layers.count; ++layer) {
      for (std::int64_t line = lines.first; line < lines.first + lines.count; ++line) {
        const std::int64_t layer_place = place_along(deep, layer, depth);
        const std::int64_t line_place = place_along(high, line, row);
        if (layer_place < 0 || line_place < 0) continue;
        const std::int64_t first_place = layer_place * deep.place_step + line_place * high.place_step;
        const std::int64_t source_line = line_offset(source, layer, line) + channel;
        const std::int64_t places_line = line_offset(places, layer, line) + channel;
        for (std::int64_t column = columns.first; column < columns.first + columns.count; ++column) {
          T* const element = to + (result_line + column * result.strides[2]);
          hn::Vec<D> sums[vectors];
          for (int vector = 0; vector < vectors; ++vector)
            sums[vector] = is_first ? hn::Zero(d) : hn::LoadU(d, element + vector * lanes_of<D>);
          const Positions cover = wide.covers[column];
          for (std::int64_t window = cover.first; window < cover.first + cover.count; ++window) {
            const std::int64_t tap = place_along(wide, window, column);
            if (tap < 0) continue;
            const auto place = hn::Set(unsigned_lanes, static_cast<Place>(first_place + tap));
            const T* const from = static_cast<const T*>(source.data) + (source_line + window * source.strides[2]);
#pragma GCC unroll 4
            for (int vector = 0; vector < vectors; ++vector) {
              const std::int64_t lane = vector * lanes_of<D>;
              const auto winners = load_places(unsigned_lanes, places.data,
                                               places_line + window * places.strides[2] + lane, wide_places);
              const auto won = hn::RebindMask(d, hn::Eq(winners, place));
              sums[vector] = hn::Add(sums[vector], hn::IfThenElseZero(won, hn::LoadU(d, from + lane)));
            }
          }
          for (int vector = 0; vector < vectors; ++vector) hn::StoreU(sums[vector], d, element + vector * lanes_of<D>);
        }
        is_first = false;
      }
    }
    if (!is_first) return;
    for (std::int64_t column = columns.first; column < columns.first + columns.count; ++column) {
      for (int vector = 0; vector < vectors; ++vector)
        hn::StoreU(hn::Zero(d), d, to + (result_line + column * result.strides[2] + vector * lanes_of<D>));
    }
  }
};

struct ResampleLine {
  template <int vectors, class D, class T>
  static HWY_NOINLINE void run(D d, std::int64_t first, T* to, const T* from, const LineTaps<T>& given) {
    const LineTaps<T> taps = given;
    for (std::int64_t column = 0; column < taps.count; ++column) {
      const Positions row = taps.rows[column];
      std::int64_t offset = (row.first - taps.origin) * taps.inner + first;
      const T* weight = taps.weights + taps.starts[column];
      hn::Vec<D> sums[vectors];
      for (int vector = 0; vector < vectors; ++vector) sums[vector] = hn::Zero(d);
      for (std::int64_t tap = 0; tap < row.count; ++tap, offset += taps.inner, weight += taps.weight_step) {
        const hn::Vec<D> factor = hn::Set(d, *weight);
        for (int vector = 0; vector < vectors; ++vector)
          sums[vector] = hn::MulAdd(factor, hn::LoadU(d, from + offset + vector * lanes_of<D>), sums[vector]);
      }
      for (int vector = 0; vector < vectors; ++vector)
        hn::StoreU(sums[vector], d, to + column * taps.inner + first + vector * lanes_of<D>);
    }
  }
};

template <class T, class Line>
void run_tile(const PoolTile& tile) {
  for (std::int64_t depth = tile.box[0].first; depth < tile.box[0].first + tile.box[0].count; ++depth) {
    for (std::int64_t row = tile.box[1].first; row < tile.box[1].first + tile.box[1].count; ++row)
      cover_row<Line>(hn::ScalableTag<T>(), tile.channels, tile, depth, row);
  }
}

template <class T>
void add_rows(T* to, const T* const* rows, const T* weights, int count, std::int64_t length) {
  cover_row<WeightedSum>(hn::ScalableTag<T>(), length, to, rows, weights, count);
}

template <class T>
void resample_line(T* to, const T* from, const LineTaps<T>& taps) {
  cover_row<ResampleLine>(hn::ScalableTag<T>(), taps.inner, to, from, taps);
}

template <class T>
constexpr std::array<PoolFunction, 2> pooling{run_tile<T, PoolLine<false>>, run_tile<T, PoolLine<true>>};

template <class T>
constexpr PoolFunction unpooling = run_tile<T, UnpoolLine>;

template <class T>
constexpr ResampleFunctions<T> resampling{add_rows<T>, resample_line<T>};

}  // namespace
}  // namespace tenslet::detail::spatial::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail::spatial {
namespace {

template <class T>
PoolFunction pooling_function_for(bool places) {
  static constexpr auto per_target = TENSLET_PER_TARGET(pooling<T>);
  return per_target[target_index()][places ? 1 : 0];
}

}  // namespace

PoolFunction pooling_function(DType lane, bool places) {
  if (!keeps_float64) return pooling_function_for<float>(places);
  switch (lane) {
    case DType::float32: return pooling_function_for<float>(places);
    case DType::float64: return pooling_function_for<double>(places);
    case DType::int64: return pooling_function_for<std::int64_t>(places);
    default: return pooling_function_for<std::uint64_t>(places);
  }
}

PoolFunction unpooling_function(DType lane) {
  static constexpr auto for_floats = TENSLET_PER_TARGET(unpooling<float>);
  static constexpr auto for_doubles = TENSLET_PER_TARGET(unpooling<double>);
  return (lane == DType::float32 ? for_floats : for_doubles)[target_index()];
}

template <class T>
const ResampleFunctions<T>& resample_functions() {
  static constexpr auto per_target = TENSLET_PER_TARGET(resampling<T>);
  return per_target[target_index()];
}

template const ResampleFunctions<float>& resample_functions();
template const ResampleFunctions<double>& resample_functions();

}  // namespace tenslet::detail::spatial
#endif
