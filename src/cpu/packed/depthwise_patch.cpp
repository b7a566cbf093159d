#include "cpu/packed/depthwise_patch.h"

#include <algorithm>
#include <array>

#include "cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/packed/depthwise_patch.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/packed/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::depthwise::HWY_NAMESPACE {
namespace {

using namespace detail::HWY_NAMESPACE;

/// What a patch has to check. An edge reads the padding or has few pixels; a ragged one also has few channels.
enum class Fit : std::uint8_t { inside, edge, ragged };

template <Fit fit>
HWY_INLINE FloatVector load(const float* from, std::int64_t channels) {
  return fit == Fit::ragged ? load_first(from, channels) : hn::LoadU(Floats(), from);
}

/// Adds a line's taps to the sums, loading each input once for all the pixels that read it.
template <int taps, int stride>
struct SlidingTaps {
  static constexpr int columns = (patch_pixels - 1) * stride + taps;

  HWY_INLINE SlidingTaps(const Patch& patch, const RowShape& shape)
      : first(patch.first_column * shape.input_step), input_step(shape.input_step), weight_step(shape.weight_step) {
    const auto below = [&](std::int64_t column) {
      return (1U << std::clamp<std::int64_t>(column - patch.first_column, 0, columns)) - 1;
    };
    present = below(shape.input_width) & ~below(0);
  }

  HWY_INLINE bool is_inside() const { return present == (1U << columns) - 1; }

  template <Fit fit>
  HWY_INLINE void add(FloatVector* sums, const float* input, const float* weight, std::int64_t channels) const {
    FloatVector weights[taps];
#pragma GCC unroll 8
    for (int tap = 0; tap < taps; ++tap) weights[tap] = load<fit>(weight + tap * weight_step, channels);
    std::int64_t offset = first;
#pragma GCC unroll 32
    for (int column = 0; column < columns; ++column, offset += input_step) {
      // Left to itself, the compiler keeps an offset for every column, on the stack.
      asm("" : "+r"(offset));
      if (fit != Fit::inside && HWY_UNLIKELY((present & (1U << column)) == 0)) continue;
      const FloatVector value = load<fit>(input + offset, channels);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < patch_pixels; ++pixel) {
        const int tap = column - pixel * stride;
        if (tap >= 0 && tap < taps) sums[pixel] = hn::MulAdd(value, weights[tap], sums[pixel]);
      }
    }
  }

  std::int64_t first;
  std::int64_t input_step;
  std::int64_t weight_step;
  /// A bit for each column that lies inside the input.
  unsigned present;
};

/// The same for any taps, stride and dilation, with a load for each product.
struct AnyTaps {
  HWY_INLINE AnyTaps(const Patch& patch, const RowShape& row) : first(patch.first_column), shape(row) {}

  HWY_INLINE bool is_inside() const {
    return first >= 0 && first + (patch_pixels - 1) * shape.stride + (shape.taps - 1) * shape.dilation < shape.input_width;
  }

  template <Fit fit>
  HWY_INLINE void add(FloatVector* sums, const float* input, const float* weight, std::int64_t channels) const {
    for (std::int64_t tap = 0; tap < shape.taps; ++tap) {
      const FloatVector factor = load<fit>(weight + tap * shape.weight_step, channels);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < patch_pixels; ++pixel) {
        const std::int64_t column = first + tap * shape.dilation + pixel * shape.stride;
        if (fit == Fit::inside || (column >= 0 && column < shape.input_width))
          sums[pixel] = hn::MulAdd(load<fit>(input + column * shape.input_step, channels), factor, sums[pixel]);
      }
    }
  }

  std::int64_t first;
  RowShape shape;
};

template <Fit fit, class Taps>
HWY_NOINLINE void run_channels(const Patch& given, const RowShape& shape, const Clamp clamp, std::int64_t begin,
                               std::int64_t end) {
  // Local copies, which a store cannot be taken to change.
  const Patch patch = given;
  const Taps taps(patch, shape);
  const std::int64_t result_step = shape.result_step;
  for (std::int64_t channel = begin; channel < end; channel += float_lanes) {
    const std::int64_t channels = end - channel;
    const FloatVector bias = patch.bias != nullptr ? load<fit>(patch.bias + channel, channels) : hn::Zero(Floats());
    FloatVector sums[patch_pixels];
#pragma GCC unroll 8
    for (FloatVector& sum : sums) sum = bias;
    for (std::int64_t layer = 0; layer < patch.layers.count; ++layer) {
      std::int64_t input = channel + layer * patch.layers.input_step;
      std::int64_t weight = channel + layer * patch.layers.weight_step;
      for (std::int64_t line = 0; line < patch.lines.count; ++line) {
        taps.template add<fit>(sums, patch.input + input, patch.weight + weight, channels);
        input += patch.lines.input_step;
        weight += patch.lines.weight_step;
      }
    }
    if (HWY_UNLIKELY(patch.residual != nullptr)) {
#pragma GCC unroll 8
      for (int pixel = 0; pixel < patch_pixels; ++pixel) {
        if (fit != Fit::inside && pixel >= patch.pixels) break;
        sums[pixel] = hn::Add(sums[pixel], load<fit>(patch.residual + channel + pixel * shape.residual_step, channels));
      }
    }
    std::int64_t offset = channel;
#pragma GCC unroll 8
    for (int pixel = 0; pixel < patch_pixels; ++pixel, offset += result_step) {
      if (fit != Fit::inside && pixel >= patch.pixels) break;
      if constexpr (fit == Fit::ragged) {
        store_first(clamp(sums[pixel]), patch.result + offset, channels);
      } else {
        hn::StoreU(clamp(sums[pixel]), Floats(), patch.result + offset);
      }
    }
  }
}

template <class Taps>
void run_patch(const Patch& patch, const RowShape& shape, const Epilogue& epilogue) {
  const Clamp clamp(epilogue);
  const std::int64_t whole = patch.channels - patch.channels % float_lanes;
  if (patch.pixels == patch_pixels && Taps(patch, shape).is_inside()) {
    run_channels<Fit::inside, Taps>(patch, shape, clamp, 0, whole);
  } else {
    run_channels<Fit::edge, Taps>(patch, shape, clamp, 0, whole);
  }
  if (whole < patch.channels) run_channels<Fit::ragged, Taps>(patch, shape, clamp, whole, patch.channels);
  if (needs_activate(epilogue)) activate(epilogue, patch.result, shape.result_step, patch.pixels, patch.channels);
}

template <int taps>
PatchFunction sliding_function(std::int64_t stride) {
  return stride == 1 ? run_patch<SlidingTaps<taps, 1>> : run_patch<SlidingTaps<taps, 2>>;
}

}  // namespace

PatchFunction choose_function(const RowShape& shape) {
  if (shape.dilation == 1 && shape.stride <= 2) {
    if (shape.taps == 3) return sliding_function<3>(shape.stride);
    if (shape.taps == 5) return sliding_function<5>(shape.stride);
    if (shape.taps == 7 && shape.stride == 1) return run_patch<SlidingTaps<7, 1>>;
  }
  return run_patch<AnyTaps>;
}

}  // namespace tenslet::detail::depthwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail::depthwise {

PatchFunction patch_function(const RowShape& shape) {
  static constexpr std::array choosers{TENSLET_PER_TARGET(choose_function)};
  return choosers[target_index()](shape);
}

}  // namespace tenslet::detail::depthwise
#endif
