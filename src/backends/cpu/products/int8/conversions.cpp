// Quantizes and dequantizes, and finds the range that a tensor needs.

#include <array>
#include <limits>
#include <mutex>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/elementwise/tiled_map.h"
#include "backends/cpu/products/int8/int8_kernels.h"
#include "backends/cpu/products/int8/range.h"
#include "backends/cpu/simd/config.h"
#include "base/integer_math.h"
#include "layout/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/int8/conversions.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

using Reals = hn::ScalableTag<float>;

// Each row function takes the result, the values, the scales and the zero points, which are int32. If `is_uniform`,
// there is one scale and one zero point.

template <bool is_uniform, class D>
HWY_INLINE hn::Vec<D> parameter(D d, const void* row, std::int64_t index) {
  const auto* const values = static_cast<const hn::TFromD<D>*>(row);
  return is_uniform ? hn::Set(d, *values) : hn::LoadU(d, values + index);
}

template <class T, bool is_uniform, class D>
HWY_INLINE void quantize_lanes(D d, T* result, const float* values, const void* scales, const void* zero_points,
                               std::int64_t index) {
  // Beyond this every result saturates, and within it the conversion cannot overflow.
  constexpr float reach = 1 << 17;
  const hn::RebindToSigned<D> integers;
  const hn::Rebind<T, D> narrow;
  const auto quotient = hn::Div(hn::LoadU(d, values + index), parameter<is_uniform>(d, scales, index));
  // The bound is the first operand, so that a NaN becomes the bound.
  const auto bounded = at_most(at_least(hn::Set(d, -reach), quotient), hn::Set(d, reach));
  const auto shifted = hn::Add(hn::NearestInt(bounded), parameter<is_uniform>(integers, zero_points, index));
  const auto saturated = hn::Min(shifted, hn::Set(integers, std::numeric_limits<T>::max()));
  hn::StoreU(hn::DemoteTo(narrow, saturated), narrow, result + index);
}

template <class T, bool is_uniform>
void quantize_row(void* const* rows, std::int64_t count) {
  T* const result = static_cast<T*>(rows[0]);
  const auto* const values = static_cast<const float*>(rows[1]);
  // Local copies, so that the compiler knows that stores to the result do not alias them.
  const float scale = *static_cast<const float*>(rows[2]);
  const std::int32_t zero_point = *static_cast<const std::int32_t*>(rows[3]);
  const void* const scales = is_uniform ? static_cast<const void*>(&scale) : rows[2];
  const void* const zero_points = is_uniform ? static_cast<const void*>(&zero_point) : rows[3];
  std::int64_t index = 0;
  for (; index + lanes_of<Reals> <= count; index += lanes_of<Reals>)
    quantize_lanes<T, is_uniform>(Reals(), result, values, scales, zero_points, index);
  for (; index < count; ++index)
    quantize_lanes<T, is_uniform>(hn::CappedTag<float, 1>(), result, values, scales, zero_points, index);
}

template <class T, bool is_uniform>
void dequantize_row(void* const* rows, std::int64_t count) {
  using Difference = std::conditional_t<sizeof(T) == 4, std::int64_t, std::int32_t>;
  auto* const result = static_cast<float*>(rows[0]);
  const T* const values = static_cast<const T*>(rows[1]);
  const auto* const scales = static_cast<const float*>(rows[2]);
  const auto* const zero_points = static_cast<const std::int32_t*>(rows[3]);
  const float scale = *scales;
  const std::int32_t zero_point = *zero_points;
  for (std::int64_t index = 0; index < count; ++index) {
    const Difference difference = Difference{values[index]} - (is_uniform ? zero_point : zero_points[index]);
    result[index] = static_cast<float>(difference) * (is_uniform ? scale : scales[index]);
  }
}

template <class T>
void convert_row_of(bool quantizes, bool is_uniform, void* const* rows, std::int64_t count) {
  if constexpr (sizeof(T) < 4) {
    if (quantizes) return is_uniform ? quantize_row<T, true>(rows, count) : quantize_row<T, false>(rows, count);
  }
  return is_uniform ? dequantize_row<T, true>(rows, count) : dequantize_row<T, false>(rows, count);
}

}  // namespace

void convert_row(DType integers, bool quantizes, bool is_uniform, void* const* rows, std::int64_t count) {
  switch (integers) {
    case DType::uint8: return convert_row_of<std::uint8_t>(quantizes, is_uniform, rows, count);
    case DType::int8: return convert_row_of<std::int8_t>(quantizes, is_uniform, rows, count);
    case DType::uint16: return convert_row_of<std::uint16_t>(quantizes, is_uniform, rows, count);
    case DType::int16: return convert_row_of<std::int16_t>(quantizes, is_uniform, rows, count);
    default: return convert_row_of<std::int32_t>(quantizes, is_uniform, rows, count);
  }
}

ValueRange range_of(const float* values, std::int64_t count) {
  constexpr std::int64_t streams = 4;
  constexpr std::int64_t lanes = lanes_of<Reals>;
  const Reals d;
  hn::Vec<Reals> lows[streams];
  hn::Vec<Reals> highs[streams];
  for (std::int64_t stream = 0; stream < streams; ++stream) lows[stream] = highs[stream] = hn::Zero(d);
  std::int64_t index = 0;
  for (; index + streams * lanes <= count; index += streams * lanes) {
    for (std::int64_t stream = 0; stream < streams; ++stream) {
      const auto value = hn::LoadU(d, values + index + stream * lanes);
      lows[stream] = at_most(lows[stream], value);
      highs[stream] = at_least(highs[stream], value);
    }
  }
  ValueRange range;
  for (std::int64_t stream = 0; stream < streams; ++stream) {
    range.cover(hn::GetLane(hn::MinOfLanes(d, lows[stream])));
    range.cover(hn::GetLane(hn::MaxOfLanes(d, highs[stream])));
  }
  for (; index < count; ++index) range.cover(values[index]);
  return range;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

/// The floats that are worth handing to another thread.
constexpr std::int64_t grain_floats = 16384;
/// A shorter row does not pay for a call.
constexpr std::int64_t shortest_row = 64;

template <bool quantizes>
void convert(const KernelCall& call) {
  static constexpr auto row_functions = TENSLET_PER_TARGET(convert_row);
  const auto convert_row = row_functions[target_index()];
  const RawTensor& scale = call.input(1);
  const RawTensor& zero_point = call.input(2);
  const bool is_uniform = scale.size() == 1 && zero_point.size() == 1;
  auto only_zero_point = is_uniform ? Scalar::load(zero_point.dtype, zero_point.data).as<std::int32_t>() : 0;

  const std::array<MapOperand, 4> operands{{{&call.output(), call.output().dtype, 0},
                                            {&call.input(0), quantizes ? DType::float32 : zero_point.dtype, 1},
                                            {&scale, DType::float32, 2},
                                            {&zero_point, DType::int32, 3}}};
  const TiledMap map({operands.data(), is_uniform ? 2U : 4U}, shortest_row);
  const auto body = [&](void* const* rows, std::int64_t count) {
    const std::array<void*, 4> with_parameters{rows[0], rows[1], scale.data, &only_zero_point};
    convert_row(zero_point.dtype, quantizes, is_uniform, is_uniform ? with_parameters.data() : rows, count);
  };
  call.context().parallel_for(map.tile_count(), divide_up(grain_floats * 4, map.tile_bytes()),
                              [&](std::int64_t begin, std::int64_t end) { map.run(begin, end, call.context(), body); });
}

void quantization_parameters(const KernelCall& call) {
  static constexpr auto range_functions = TENSLET_PER_TARGET(range_of);
  const RawTensor& input = call.input();
  ValueRange range;
  std::mutex mutex;
  const auto cover = [&](const void* data) {
    call.context().parallel_for(input.size(), 2 * grain_floats, [&](std::int64_t begin, std::int64_t end) {
      const ValueRange part = range_functions[target_index()](static_cast<const float*>(data) + begin, end - begin);
      const std::scoped_lock lock(mutex);
      range.cover(part.low);
      range.cover(part.high);
    });
  };
  if (input.dtype == DType::float32 &&
      same_steps(input.shape, dense_strides(input.shape, input.strides), input.strides)) {
    cover(input.data);
  } else if (input.size() != 0) {
    cover(RowMajor(input, DType::float32, call.context()).raw().data);
  }
  range.store_parameters(call);
}

}  // namespace

void list_simd_quantization(KernelList& list) {
  add_kernels(list, "quantize", floating_dtypes, convert<true>);
  add_kernels(list, "dequantize", quantized_dtypes, convert<false>);
  add_kernels(list, "quantization_parameters", floating_dtypes, quantization_parameters);
}

}  // namespace tenslet::detail
#endif
