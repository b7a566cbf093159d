#include "backends/cpu/products/prepacked/depthwise_rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/prepacked/depthwise_rows.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/products/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::depthwise::HWY_NAMESPACE {
namespace {

using namespace detail::HWY_NAMESPACE;

/// The register tile, here called a patch: this many output pixels of a row, by one vector of channels.
constexpr int patch_pixels = 8;
/// Enough of the result to pay for a call, and little enough to stay in the level-1 cache for its activation.
constexpr std::int64_t stretch_elements = 1024;

/// The bounds checks that a patch needs. `inside`: none. `edge`: it reads the padding or passes the row's end.
/// `ragged`: it also has less than a vector of channels.
enum class Fit : std::uint8_t { inside, edge, ragged };

template <Fit fit>
HWY_INLINE FloatVector load(const float* from, std::int64_t channels) {
  return fit == Fit::ragged ? load_first(from, channels) : hn::LoadU(Floats(), from);
}

/// An optimisation barrier. Without it the compiler hoists every address and test out of an unrolled loop, and then
/// spills them to the stack.
template <class T>
HWY_INLINE void keep_in_register(T& value) {
  asm volatile("" : "+r"(value));
}

/// An address that steps along a line, and may pass through the padding on the way.
class Walker {
 public:
  HWY_INLINE Walker(const float* origin, std::int64_t offset, std::int64_t step)
      : address_(reinterpret_cast<std::uintptr_t>(origin) + bytes(offset)), step_(bytes(step)) {}

  HWY_INLINE float* next() {
    keep_in_register(address_);
    return reinterpret_cast<float*>(std::exchange(address_, address_ + step_));
  }

 private:
  static HWY_INLINE std::uintptr_t bytes(std::int64_t count) { return static_cast<std::uintptr_t>(count) * 4; }

  std::uintptr_t address_;
  std::uintptr_t step_;
};

/// Adds a line's taps to a patch's sums, loading each input once for all the pixels that read it.
template <int taps, int stride>
class SlidingTaps {
 public:
  HWY_INLINE SlidingTaps(std::int64_t first_column, const RowShape& shape)
      : first_(first_column * shape.across.input_step),
        input_step_(shape.across.input_step),
        weight_step_(shape.channels) {
    const auto below = [&](std::int64_t column) {
      return (1U << std::clamp<std::int64_t>(column - first_column, 0, columns)) - 1;
    };
    present_ = below(shape.across.input) & ~below(0);
  }

  template <Fit fit>
  HWY_INLINE void add(FloatVector* sums, const float* input, const float* weight, std::int64_t channels) const {
    FloatVector weights[taps];
    Walker next_weight(weight, 0, weight_step_);
#pragma GCC unroll 8
    for (FloatVector& factor : weights) factor = load<fit>(next_weight.next(), channels);
    Walker next_input(input, first_, input_step_);
    unsigned present = present_;
    if constexpr (fit != Fit::inside) keep_in_register(present);
#pragma GCC unroll 32
    for (int column = 0; column < columns; ++column) {
      const float* const from = next_input.next();
      if (fit != Fit::inside && HWY_UNLIKELY((present & (1U << column)) == 0)) continue;
      const FloatVector value = load<fit>(from, channels);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < patch_pixels; ++pixel) {
        const int tap = column - pixel * stride;
        if (tap >= 0 && tap < taps) sums[pixel] = hn::MulAdd(value, weights[tap], sums[pixel]);
      }
    }
  }

 private:
  static constexpr int columns = (patch_pixels - 1) * stride + taps;

  std::int64_t first_;
  std::int64_t input_step_;
  std::int64_t weight_step_;
  /// A bit for each column that lies inside the input.
  unsigned present_;
};

/// The same for any taps, stride and dilation, with a load for each product.
class AnyTaps {
 public:
  HWY_INLINE AnyTaps(std::int64_t first_column, const RowShape& shape) : first_(first_column), shape_(shape) {}

  template <Fit fit>
  HWY_INLINE void add(FloatVector* sums, const float* input, const float* weight, std::int64_t channels) const {
    for (std::int64_t tap = 0; tap < shape_.across.taps; ++tap) {
      const FloatVector factor = load<fit>(weight + tap * shape_.channels, channels);
      std::int64_t column = first_ + tap * shape_.across.dilation;
      Walker next_input(input, column * shape_.across.input_step, shape_.across.stride * shape_.across.input_step);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < patch_pixels; ++pixel, column += shape_.across.stride) {
        const float* const from = next_input.next();
        if (fit == Fit::inside || (column >= 0 && column < shape_.across.input))
          sums[pixel] = hn::MulAdd(load<fit>(from, channels), factor, sums[pixel]);
      }
    }
  }

 private:
  std::int64_t first_;
  RowShape shape_;
};

/// Computes the patches from one pixel to another, for a range of channels.
template <Fit fit, class Taps>
HWY_NOINLINE void run_patches(const Row& row, const RowShape& shape, const Clamp clamp, std::int64_t first_pixel,
                              std::int64_t end_pixel, std::int64_t first_channel, std::int64_t end_channel) {
  for (std::int64_t first = first_pixel; first < end_pixel; first += patch_pixels) {
    const Taps taps(shape.across.position(first), shape);
    const std::int64_t pixels = fit == Fit::inside ? patch_pixels : end_pixel - first;
    for (std::int64_t channel = first_channel; channel < end_channel; channel += float_lanes) {
      const std::int64_t channels = end_channel - channel;
      const FloatVector bias = row.bias != nullptr ? load<fit>(row.bias + channel, channels) : hn::Zero(Floats());
      FloatVector sums[patch_pixels];
#pragma GCC unroll 8
      for (FloatVector& sum : sums) sum = bias;
      for (std::int64_t layer = 0; layer < row.layers.count; ++layer) {
        Walker input(row.input, channel + layer * row.layers.input_step, row.lines.input_step);
        Walker weight(row.weight, channel + layer * row.layers.weight_step, row.lines.weight_step);
        for (std::int64_t line = row.lines.count; line > 0; --line)
          taps.template add<fit>(sums, input.next(), weight.next(), channels);
      }
      if (HWY_UNLIKELY(row.residual != nullptr)) {
        Walker residual(row.residual, channel + first * shape.residual_step, shape.residual_step);
#pragma GCC unroll 8
        for (int pixel = 0; pixel < patch_pixels; ++pixel) {
          if (pixel < pixels) sums[pixel] = hn::Add(sums[pixel], load<fit>(residual.next(), channels));
        }
      }
      Walker result(row.result, channel + first * shape.result_step, shape.result_step);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < patch_pixels; ++pixel) {
        if (pixel >= pixels) break;
        if constexpr (fit == Fit::ragged) {
          store_first(clamp(sums[pixel]), result.next(), channels);
        } else {
          hn::StoreU(clamp(sums[pixel]), Floats(), result.next());
        }
      }
    }
  }
}

template <class Taps>
void run_row(const Row& row, const RowShape& shape, const Epilogue& epilogue) {
  const Clamp clamp(epilogue);
  // The distance from a patch's first input to its last.
  const std::int64_t reach = shape.across.position(patch_pixels - 1, shape.across.taps - 1) - shape.across.position(0);
  const auto is_inside = [&](std::int64_t pixel) {
    const std::int64_t column = shape.across.position(pixel);
    return column >= 0 && column + reach < shape.across.input && pixel + patch_pixels <= shape.across.output;
  };
  const std::int64_t whole = shape.channels - shape.channels % float_lanes;
  for (std::int64_t first = 0, end = 0; first < shape.across.output; first = end) {
    // Finds a stretch of patches that are all inside, or all at an edge.
    const bool inside = is_inside(first);
    do {
      end = std::min(end + patch_pixels, shape.across.output);
    } while (end < shape.across.output && (end - first) * shape.channels < stretch_elements &&
             is_inside(end) == inside);
    (inside ? run_patches<Fit::inside, Taps> : run_patches<Fit::edge, Taps>)(row, shape, clamp, first, end, 0, whole);
    if (whole < shape.channels) run_patches<Fit::ragged, Taps>(row, shape, clamp, first, end, whole, shape.channels);
    if (needs_activate(epilogue))
      activate(epilogue, row.result + first * shape.result_step, shape.result_step, end - first, shape.channels);
  }
}

template <int taps>
RowLoop sliding_loop(std::int64_t stride) {
  return stride == 1 ? run_row<SlidingTaps<taps, 1>> : run_row<SlidingTaps<taps, 2>>;
}

}  // namespace

RowLoop choose_loop(const RowShape& shape) {
  if (shape.across.dilation == 1 && shape.across.stride <= 2) {
    if (shape.across.taps == 3) return sliding_loop<3>(shape.across.stride);
    if (shape.across.taps == 5) return sliding_loop<5>(shape.across.stride);
    if (shape.across.taps == 7 && shape.across.stride == 1) return run_row<SlidingTaps<7, 1>>;
  }
  return run_row<AnyTaps>;
}

}  // namespace tenslet::detail::depthwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail::depthwise {

RowLoop row_loop(const RowShape& shape) {
  static constexpr auto choosers = TENSLET_PER_TARGET(choose_loop);
  return choosers[target_index()](shape);
}

}  // namespace tenslet::detail::depthwise
#endif
