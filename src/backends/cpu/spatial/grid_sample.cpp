// Sampling at a grid's points, and its adjoint. The neighbours and weights of a vector of points are found together.
// The sums then run along the channels if there are enough, and otherwise along the points.

#include <algorithm>
#include <array>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/simd/config.h"
#include "backends/cpu/spatial/grid_job.h"
#include "backends/cpu/spatial/spatial_kernels.h"
#include "backends/cpu/spatial/taps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/spatial/grid_sample.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/spatial/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::spatial::HWY_NAMESPACE {
namespace {

using nn::GridPadding;

/// The most neighbours of a sample, which a bicubic one has.
constexpr int most_neighbours = 16;

/// The neighbours of a vector of points. One outside the image has a weight of 0, and the offset of one inside.
template <class T>
struct Neighbours {
  static constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<T>>;

  HWY_ALIGN hwy::MakeSigned<T> offsets[most_neighbours][lanes];
  HWY_ALIGN T weights[most_neighbours][lanes];
  int count;
};

/// Moves positions inside an axis as the padding asks, and multiplies their slopes by the derivative of that move.
template <class D, class V, class T = hn::TFromD<D>>
HWY_INLINE V move_inside(D d, V position, V& slope, T last, const GridSampleAttributes& attributes) {
  if (attributes.padding_mode == GridPadding::zeros) return position;
  const T span = attributes.align_corners ? last : last + 1;
  if (attributes.padding_mode == GridPadding::reflection && span > 0) {
    const V edge = hn::Set(d, attributes.align_corners ? T{0} : T{-0.5});
    const V period = hn::Set(d, 2 * span);
    const V distance = hn::Sub(position, edge);
    const V phase = hn::NegMulAdd(hn::Round(hn::Div(distance, period)), period, distance);
    slope = hn::IfThenElse(hn::Lt(phase, hn::Zero(d)), hn::Neg(slope), slope);
    position = hn::Add(hn::Abs(phase), edge);
  }
  slope = hn::IfThenElseZero(hn::And(hn::Gt(position, hn::Zero(d)), hn::Lt(position, hn::Set(d, last))), slope);
  return hn::Min(hn::Max(position, hn::Zero(d)), hn::Set(d, last));
}

/// Extends the neighbours to one more axis: the outer product of their weights with that axis's.
template <class T>
HWY_INLINE void add_axis(Neighbours<T>& found, const T* coordinates, const GridJob<T>& job, std::size_t axis,
                         std::int64_t stride) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> integers;
  using V = hn::Vec<decltype(d)>;
  const GridSampleAttributes& attributes = *job.attributes;
  const auto last = static_cast<T>(attributes.extents[axis] - 1);
  const bool cubic = job.neighbours == 4;

  const V given = hn::Load(d, coordinates);
  const V bound = hn::Set(d, T{farthest_coordinate});
  const V coordinate = hn::IfThenElse(hn::IsNaN(given), hn::Set(d, -1), hn::Min(hn::Max(given, hn::Neg(bound)), bound));
  const V half_span = hn::Set(d, (attributes.align_corners ? last : last + 1) / 2);
  V slope = hn::IfThenElseZero(hn::Eq(given, coordinate), half_span);
  V position = hn::Mul(hn::Add(coordinate, hn::Set(d, 1)), half_span);
  if (!attributes.align_corners) position = hn::Sub(position, hn::Set(d, 0.5));
  if (!cubic) position = move_inside(d, position, slope, last, attributes);
  const V whole = job.neighbours == 1 ? hn::Round(position) : hn::Floor(position);
  const V fraction = hn::Sub(position, whole);
  V factor = hn::Set(d, 1);
  // Beyond the polynomials' degree the weights are 0 anyway.
  for (std::int64_t order = 0; order < std::min<std::int64_t>(attributes.derivatives[axis], 3); ++order)
    factor = hn::Mul(factor, slope);

  // The first neighbour comes last, since it overwrites the ones so far.
  for (int neighbour = job.neighbours; neighbour-- > 0;) {
    const auto& terms = job.polynomials[axis][static_cast<std::size_t>(neighbour)];
    V weight = hn::Set(d, terms[3]);
    for (std::size_t term = 3; term-- > 0;) weight = hn::MulAdd(weight, fraction, hn::Set(d, terms[term]));
    V index = hn::Add(whole, hn::Set(d, static_cast<T>(cubic ? neighbour - 1 : neighbour)));
    if (cubic) index = move_inside(d, index, slope, last, attributes);
    const V inside = hn::Min(hn::Max(index, hn::Zero(d)), hn::Set(d, last));
    weight = hn::IfThenElseZero(hn::Eq(index, inside), hn::Mul(weight, factor));
    hn::Vec<decltype(integers)> offset;
    if constexpr (sizeof(T) == 4) {
      offset = hn::Mul(hn::ConvertTo(integers, inside), hn::Set(integers, static_cast<std::int32_t>(stride)));
    } else {
      offset = hn::ConvertTo(integers, hn::Mul(hn::Floor(inside), hn::Set(d, static_cast<T>(stride))));
    }
    for (int earlier = 0; earlier < found.count; ++earlier) {
      const int slot = neighbour * found.count + earlier;
      hn::Store(hn::Add(hn::Load(integers, found.offsets[earlier]), offset), integers, found.offsets[slot]);
      hn::Store(hn::Mul(hn::Load(d, found.weights[earlier]), weight), d, found.weights[slot]);
    }
  }
  found.count *= job.neighbours;
}

template <class T>
HWY_INLINE void find_neighbours(Neighbours<T>& found, const GridJob<T>& job, std::int64_t first, std::int64_t count) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const auto rank = static_cast<std::int64_t>(job.attributes->extents.size());
  const T* const points = job.grid + first * rank;
  HWY_ALIGN T coordinates[3][Neighbours<T>::lanes] = {};
  if (count < lanes_of<decltype(d)>) {
    for (std::int64_t point = 0; point < count; ++point) {
      for (std::int64_t index = 0; index < rank; ++index) coordinates[index][point] = points[point * rank + index];
    }
  } else {
    hn::Vec<decltype(d)> x, y, z = hn::Zero(d);
    rank == 2 ? hn::LoadInterleaved2(d, points, x, y) : hn::LoadInterleaved3(d, points, x, y, z);
    hn::Store(x, d, coordinates[0]);
    hn::Store(y, d, coordinates[1]);
    hn::Store(z, d, coordinates[2]);
  }
  found.count = 1;
  hn::Store(hn::Zero(integers), integers, found.offsets[0]);
  hn::Store(hn::Set(d, 1), d, found.weights[0]);
  std::int64_t stride = job.element_stride;
  for (std::int64_t index = 0; index < rank; ++index) {
    const auto axis = static_cast<std::size_t>(rank - 1 - index);
    add_axis(found, coordinates[index], job, axis, stride);
    stride *= job.attributes->extents[axis];
  }
}

template <class T>
HWY_INLINE void sample_along_channels(const Neighbours<T>& found, const GridJob<T>& job, T* to, std::int64_t count) {
  for (std::int64_t point = 0; point < count; ++point) {
    const T* rows[most_neighbours];
    T weights[most_neighbours];
    int used = 0;
    for (int neighbour = 0; neighbour < found.count; ++neighbour) {
      rows[used] = job.image + found.offsets[neighbour][point];
      weights[used] = found.weights[neighbour][point];
      used += static_cast<int>(weights[used] != 0);
    }
    cover_row<WeightedSum>(hn::ScalableTag<T>(), job.channels, to + point * job.element_stride, rows, weights, used);
  }
}

template <class T>
HWY_INLINE void sample_along_points(const Neighbours<T>& found, const GridJob<T>& job, T* to, std::int64_t count) {
  const hn::ScalableTag<T> d;
  for (std::int64_t channel = 0; channel < job.channels; ++channel) {
    const T* const plane = job.image + channel * job.image_channel_stride;
    // Plain loads, since many processors take several times as long over a gather instruction.
    HWY_ALIGN T values[most_neighbours][Neighbours<T>::lanes];
    for (int neighbour = 0; neighbour < found.count; ++neighbour) {
      for (std::int64_t point = 0; point < found.lanes; ++point)
        values[neighbour][point] = plane[found.offsets[neighbour][point]];
    }
    auto sum = hn::Zero(d);
    for (int neighbour = 0; neighbour < found.count; ++neighbour) {
      const auto weight = hn::Load(d, found.weights[neighbour]);
      const auto value = hn::Load(d, values[neighbour]);
      sum = hn::MulAdd(weight, hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(d)), value), sum);
    }
    T* const row = to + channel * job.value_channel_stride;
    if (job.element_stride == 1 && count == Neighbours<T>::lanes) {
      hn::StoreU(sum, d, row);
    } else {
      HWY_ALIGN T sums[Neighbours<T>::lanes];
      hn::Store(sum, d, sums);
      for (std::int64_t point = 0; point < count; ++point) row[point * job.element_stride] = sums[point];
    }
  }
}

/// Adds each point's shares to its neighbours: whole vectors of channels first, and then the other channels singly.
template <class T>
HWY_INLINE void spread(const Neighbours<T>& found, const GridJob<T>& job, const T* from, std::int64_t count) {
  const hn::ScalableTag<T> d;
  const std::int64_t channels = job.channels;
  const std::int64_t image_stride = job.image_channel_stride;
  const std::int64_t value_stride = job.value_channel_stride;
  const std::int64_t step = job.element_stride;
  const std::int64_t in_vectors = image_stride == 1 && value_stride == 1 ? channels - channels % found.lanes : 0;
  for (std::int64_t point = 0; point < count && in_vectors > 0; ++point) {
    const T* const values = from + point * step;
    for (int neighbour = 0; neighbour < found.count; ++neighbour) {
      const T weight = found.weights[neighbour][point];
      if (weight == 0) continue;
      T* const pixel = job.image + found.offsets[neighbour][point];
      for (std::int64_t channel = 0; channel < in_vectors; channel += found.lanes) {
        const auto share = hn::Mul(hn::Set(d, weight), hn::LoadU(d, values + channel));
        hn::StoreU(hn::Add(hn::LoadU(d, pixel + channel), share), d, pixel + channel);
      }
    }
  }
  // Four channels share the reading of each weight and offset.
  for (std::int64_t first = in_vectors; first < channels; first += 4) {
    T* const planes = job.image + first * image_stride;
    const T* const values = from + first * value_stride;
    for (int neighbour = 0; neighbour < found.count; ++neighbour) {
      for (std::int64_t point = 0; point < count; ++point) {
        const T weight = found.weights[neighbour][point];
        if (weight == 0) continue;
        T* const pixel = planes + found.offsets[neighbour][point];
#pragma GCC unroll 4
        for (std::int64_t channel = 0; channel < 4; ++channel) {
          if (first + channel < channels)
            pixel[channel * image_stride] += weight * values[point * step + channel * value_stride];
        }
      }
    }
  }
}

template <class T>
void run_job(const GridJob<T>& job) {
  Neighbours<T> found;
  const std::int64_t end = job.points.first + job.points.count;
  for (std::int64_t first = job.points.first; first < end; first += found.lanes) {
    const std::int64_t count = std::min(found.lanes, end - first);
    find_neighbours(found, job, first, count);
    T* const values = job.values + first * job.element_stride;
    if (job.attributes->transposed) {
      spread(found, job, values, count);
    } else if (job.element_stride >= 8) {
      sample_along_channels(found, job, values, count);
    } else {
      sample_along_points(found, job, values, count);
    }
  }
}

}  // namespace
}  // namespace tenslet::detail::spatial::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace spatial {
namespace {

/// The values that are worth handing to another thread.
constexpr std::int64_t task_values = 8192;
/// From this many channels, it pays to make channels-last copies of images that are sampled densely.
constexpr std::int64_t many_channels = 16;

RawTensor with_channels_last(RawTensor tensor) {
  std::rotate(tensor.shape.begin() + 1, tensor.shape.begin() + 2, tensor.shape.end());
  std::rotate(tensor.strides.begin() + 1, tensor.strides.begin() + 2, tensor.strides.end());
  return tensor;
}

template <class T>
void set_polynomials(GridJob<T>& job, const GridSampleAttributes& attributes) {
  using nn::Interpolation;
  job.neighbours = attributes.mode == Interpolation::nearest ? 1 : attributes.mode == Interpolation::bicubic ? 4 : 2;
  for (std::size_t axis = 0; axis < attributes.extents.size(); ++axis) {
    auto polynomials = cubic_polynomials;
    if (job.neighbours == 1) polynomials = {{{1}}};
    if (job.neighbours == 2) polynomials = {{{1, -1}, {0, 1}}};
    for (std::size_t neighbour = 0; neighbour < 4; ++neighbour) {
      auto& terms = polynomials[neighbour];
      for (std::int64_t order = 0; order < std::min<std::int64_t>(attributes.derivatives[axis], 4); ++order)
        terms = {terms[1], 2 * terms[2], 3 * terms[3], 0};
      for (std::size_t term = 0; term < 4; ++term) job.polynomials[axis][neighbour][term] = static_cast<T>(terms[term]);
    }
  }
}

template <class T>
void grid_sample(const KernelCall& call) {
  static constexpr auto per_target = TENSLET_PER_TARGET(run_job<T>);
  const auto& attributes = call.attributes<GridSampleAttributes>();
  const KernelContext& context = call.context();
  const std::int64_t samples = call.output().shape[0];
  const std::int64_t channels = call.output().shape[1];
  const std::int64_t pixels = TensorSpec{.shape = attributes.extents}.size();
  const std::int64_t points = call.input(1).size() / (samples * std::ssize(attributes.extents));
  if (points == 0) return fill_tensor(call.output(), 0, context);

  const bool last = attributes.channels_last || (channels >= many_channels && 2 * points >= pixels);
  const RawTensor ordered_source = last ? with_channels_last(call.input()) : call.input();
  const RawTensor ordered_result = last ? with_channels_last(call.output()) : call.output();
  const RowMajor source(ordered_source, dtype_of<T>, context);
  const RowMajor result(ordered_result, dtype_of<T>, context, false);
  const RowMajor grid(call.input(1), dtype_of<T>, context);
  if (attributes.transposed) fill_tensor(result.raw(), 0, context);

  GridJob<T> whole{};
  whole.attributes = &attributes;
  set_polynomials(whole, attributes);
  whole.grid = static_cast<const T*>(grid.raw().data);
  whole.image = static_cast<T*>((attributes.transposed ? result : source).raw().data);
  whole.values = static_cast<T*>((attributes.transposed ? source : result).raw().data);
  whole.element_stride = last ? channels : 1;
  whole.image_channel_stride = last ? 1 : pixels;
  whole.value_channel_stride = last ? 1 : points;

  // Points may share pixels, so threads that write to the image share out the channels instead.
  const std::int64_t channel_part = !attributes.transposed ? channels : last ? 64 : 4;
  const std::int64_t point_part = attributes.transposed ? points : round_up(divide_up(task_values, channels), 16);
  const std::int64_t channel_parts = divide_up(channels, channel_part);
  const std::int64_t parts = channel_parts * divide_up(points, point_part);
  const std::int64_t grain = divide_up(task_values, std::min(channels, channel_part) * std::min(points, point_part));
  context.parallel_for(samples * parts, grain, [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; ++begin) {
      const std::int64_t sample = begin / parts;
      const std::int64_t channel = begin % channel_parts * channel_part;
      const std::int64_t point = begin % parts / channel_parts * point_part;
      GridJob<T> job = whole;
      job.grid += sample * points * std::ssize(attributes.extents);
      job.image += sample * channels * pixels + channel * job.image_channel_stride;
      job.values += sample * channels * points + channel * job.value_channel_stride;
      job.channels = std::min(channel_part, channels - channel);
      job.points = {point, std::min(point_part, points - point)};
      per_target[target_index()](job);
    }
  });
  result.store(context);
}

void grid_sample_kernel(const KernelCall& call) {
  // Lanes of float32 hold positions up to 2^24, and offsets of 32 bits.
  const Shape& extents = call.attributes<GridSampleAttributes>().extents;
  const bool is_huge =
      std::ranges::max(extents) > (1 << 23) || TensorSpec{.shape = extents}.size() * call.output().shape[1] > INT32_MAX;
  return call.dtype() == DType::float64 || is_huge ? grid_sample<double>(call) : grid_sample<float>(call);
}

}  // namespace
}  // namespace spatial

void list_simd_grid_sample(KernelList& list) {
  add_kernels(list, "grid_sample", floating_dtypes, spatial::grid_sample_kernel);
}

}  // namespace tenslet::detail
#endif
