// Pooling and resampling. Their adjoints gather, so they need no atomics and their sums have a fixed order.

#include <algorithm>
#include <cmath>

#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/sort.h"
#include "backends/gpu/ops/spatial_launch.h"
#include "base/dtype_dispatch.h"
#include "layout/sampling.h"
#include "layout/windows.h"

namespace tenslet::detail::gpu {
namespace {

constexpr SpatialNames places_names{"places", "places_is_packed", "places_sample_step", "places_channel_step",
                                    "places_step"};
constexpr SpatialNames grid_names{"grid", "grid_is_packed", "grid_sample_step", "grid_channel_step", "grid_step"};

void run_pooling(SpatialLaunch& launch, const GpuCall& call) {
  const auto& axes = call.attributes<MaxPoolAttributes>().axes;
  for (std::size_t number = 0; number < axes.size(); ++number) {
    const PoolAxis& axis = axes[axes.size() - 1 - number];
    add_windows(launch, number, axis);
    launch.index(Name("widest")[number], widest_window(axis));
  }
  launch.read(x_names, call.input()).run_points();
}

void max_pool(const GpuCall& call) {
  SpatialLaunch launch("max_pool.cl", "max_pool", call.output());
  launch.constant("HAS_PLACES", call.output_count() > 1);
  if (call.output_count() > 1) launch.write(places_names, call.output(1), DType::uint32);
  run_pooling(launch, call);
}

void max_unpool(const GpuCall& call) {
  SpatialLaunch launch("max_pool.cl", "max_unpool", call.output());
  run_pooling(launch.read(places_names, call.input(1), DType::uint32), call);
}

/// The number of the filter in resample.cl that gives the CPU's rows.
std::int64_t filter_number(const ResampleAxis& axis, ResampleFilter filter) {
  constexpr auto nearest_in_float32 = static_cast<std::int64_t>(ResampleFilter::padded_mean) + 1;
  if (filter == ResampleFilter::nearest && finds_nearest_in_float32(axis)) return nearest_in_float32;
  const bool interpolates = filter != ResampleFilter::nearest && filter < ResampleFilter::sum;
  return static_cast<std::int64_t>(interpolates && is_left_alone(axis) ? ResampleFilter::linear : filter);
}

void add_fixed_point(Launch& launch, Name whole, Name fraction, double value) {
  const double floor = std::floor(value);
  launch.number(whole, floor, DType::int64).number(fraction, (value - floor) * 0x1p64, DType::uint64);
}

void add_filters(Launch& launch, const ResampleAttributes& attributes, DType arithmetic) {
  for (std::size_t number = 0; number < attributes.axes.size(); ++number) {
    const ResampleAxis& axis = attributes.axes[attributes.axes.size() - 1 - number];
    add_windows(launch, number, axis.windows);
    launch.constant(Name("FILTER")[number], filter_number(axis, attributes.filter));
    // These bounds lie far beyond any tensor's end, and keep every position within an int64.
    const double step = std::min(axis.step, 0x1p60 / static_cast<double>(axis.windows.output));
    const double start = std::clamp(axis.shift * step + axis.origin, -0x1p61, 0x1p61);
    launch.number(Name("shift")[number], axis.shift, arithmetic).number(Name("step")[number], step, arithmetic);
    launch.number(Name("origin")[number], axis.origin, arithmetic);
    // The kernel keeps 32 bits of a fraction. Half of the last rounds it, so that three steps of a third make 1.
    add_fixed_point(launch, Name("start_whole")[number], Name("start_fraction")[number], start + 0x1p-33);
    add_fixed_point(launch, Name("step_whole")[number], Name("step_fraction")[number], step);
  }
}

void resample(const GpuCall& call) {
  const auto& attributes = call.attributes<ResampleAttributes>();
  if (call.output().size() == 0) return;
  const DType arithmetic = call.dtype() == DType::float64 ? DType::float64 : DType::float32;
  const bool only_moves =
      attributes.filter == ResampleFilter::nearest && !attributes.transposed && attributes.scale == 1;
  SpatialLaunch launch("resample.cl", only_moves ? Name("pick_nearest") : Name("resample"), call.output(),
                       {SpatialLaunch::suits_packs(call.output()), arithmetic});
  add_filters(launch, attributes, arithmetic);
  launch.read(x_names, call.input()).number("scale", attributes.scale, arithmetic);
  const bool has_bounds = attributes.transposed && attributes.filter < ResampleFilter::sum;
  launch.constant("TRANSPOSED", attributes.transposed).constant("HAS_BOUNDS", has_bounds);
  if (!has_bounds) return launch.run_points();

  const std::int64_t rank = std::ssize(attributes.axes);
  const std::int64_t longest = *std::max_element(call.output().shape.begin() + 2, call.output().shape.end());
  const Temporary bounds(call.gpu(), DType::int64, {longest, rank, 2});
  Launch search(call.gpu(), "resample.cl", "find_readers");
  add_filters(search, attributes, arithmetic);
  search.constant("RANK", rank).type("T", arithmetic).output("bounds", bounds).run_threads(2 * longest);
  launch.input("bounds", bounds);
  launch.run_points();
}

std::int64_t neighbours_along_an_axis(const GridSampleAttributes& attributes) {
  return attributes.mode == nn::Interpolation::nearest ? 1 : attributes.mode == nn::Interpolation::bicubic ? 4 : 2;
}

void add_extents(Launch& launch, const Shape& extents) {
  for (std::size_t number = 0; number < extents.size(); ++number)
    launch.index(Name("extent")[number], extents[extents.size() - 1 - number]);
}

void add_grid(SpatialLaunch& launch, const GridSampleAttributes& attributes, const DeviceOperand& grid) {
  // Every channel reads the same coordinates.
  DeviceOperand points = grid;
  std::rotate(points.shape.begin() + 1, points.shape.end() - 1, points.shape.end());
  std::rotate(points.strides.begin() + 1, points.strides.end() - 1, points.strides.end());
  points.strides[1] = 0;
  launch.read(grid_names, points).constant("NEIGHBOURS", neighbours_along_an_axis(attributes));
  launch.index("is_clamped", attributes.padding_mode != nn::GridPadding::zeros);
  launch.index("is_reflected", attributes.padding_mode == nn::GridPadding::reflection);
  launch.index("aligns_corners", attributes.align_corners).number("farthest", farthest_coordinate, grid.dtype);
  add_extents(launch, attributes.extents);
  const std::size_t rank = attributes.extents.size();
  for (std::size_t number = 0; number < rank; ++number) {
    launch.index(Name("grid_offset")[number], static_cast<std::int64_t>(number) * grid.strides.back());
    // Beyond the polynomials' degree the weights are 0 anyway.
    launch.index(Name("order")[number], std::min<std::int64_t>(attributes.derivatives[rank - 1 - number], 4));
  }
}

void spread_over_image(const GpuCall& call) {
  const auto& attributes = call.attributes<GridSampleAttributes>();
  const DeviceOperand& values = call.input();
  const DeviceOperand& grid = call.input(1);
  if (grid.size() == 0) return fill(call.output(), 0);
  Shape terms = values.shape;
  terms[1] = 1;
  for (std::size_t axis = 0; axis < attributes.extents.size(); ++axis) terms[1] *= neighbours_along_an_axis(attributes);
  const ChannelsLastTemporary weights(call.gpu(), computed_dtype(call.dtype()), terms);
  const Shape listed{terms[0], weights.strides[0]};
  const std::int64_t pixel_count = TensorSpec{.shape = attributes.extents}.size();
  const DType key = pixel_count <= UINT32_MAX ? DType::uint32 : DType::uint64;
  const Temporary pixels(call.gpu(), key, listed);
  SpatialLaunch list("grid_sample.cl", "list_grid_terms", weights, {});
  add_grid(list, attributes, grid);
  list.output("pixels", pixels).index("pixel_count", pixel_count);
  list.run_points();
  const SortedRows sorted(call.op(), pixels);

  SpatialLaunch gather("grid_sample.cl", "gather_grid_terms", call.output());
  gather.read(x_names, values);
  add_extents(gather, attributes.extents);
  gather.input("pixels", sorted.keys).input("order", sorted.positions).input("weights", weights);
  gather.index("term_count", listed[1]).divisor("terms_per_point", terms[1]);
  Walk places({values.shape.begin() + 2, values.shape.end()},
              {Strides(values.strides.begin() + 2, values.strides.end())});
  gather.walk("values", places.pad_to(attributes.extents.size()), {"value_at"});
  gather.run_points();
}

void grid_sample(const GpuCall& call) {
  const auto& attributes = call.attributes<GridSampleAttributes>();
  if (call.output().size() == 0) return;
  if (attributes.transposed) return spread_over_image(call);
  SpatialLaunch launch("grid_sample.cl", "grid_sample", call.output());
  add_grid(launch, attributes, call.input(1));
  launch.read(x_names, call.input()).run_points();
}

}  // namespace

KernelRows spatial_kernels() {
  static constexpr std::array rows{KernelRow{"max_pool", max_pool}, KernelRow{"max_unpool", max_unpool},
                                   KernelRow{"resample", resample}, KernelRow{"grid_sample", grid_sample}};
  return rows;
}

}  // namespace tenslet::detail::gpu
