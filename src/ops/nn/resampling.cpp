// Resampling along each axis, and at the points of a grid. Each op is linear in the image and has a transposed form, so
// its gradients of every order are the same op again.

#include "tenslet/nn/resampling.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/dtype_dispatch.h"
#include "core/call.h"
#include "ops/nn/extents.h"
#include "ops/nn/spatial.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::detail {

bool has_channels_innermost(const Tensor& x) {
  const Shape& shape = x.shape();
  const Strides& strides = x.strides();
  if (shape[1] <= 1 || strides[1] == 0) return false;
  bool innermost = false;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1 || strides[axis] == 0) continue;
    if (std::abs(strides[axis]) <= std::abs(strides[1])) return false;
    innermost = true;
  }
  return innermost;
}

void add_spatial_output(ShapeContext& context, DType dtype, const Shape& extents, bool channels_last) {
  Shape shape{context.input().shape[0], context.input().shape[1]};
  for (const std::int64_t extent : extents) shape.push_back(extent);
  if (!channels_last) return context.add_output(dtype, shape);
  checked_size(context.op(), shape);
  Strides order = shape;
  order[1] = 1;
  std::int64_t stride = shape[1];
  for (std::size_t axis = shape.size(); axis-- > 2; stride *= shape[axis]) order[axis] = stride;
  order[0] = stride;
  context.add_output(dtype, shape, order);
}

void check_spatial_input(const ShapeContext& context, const Shape& extents) {
  const Shape& shape = context.input().shape;
  if (extents.empty() || extents.size() > 3)
    fail<ShapeError>("{}: expected 1 to 3 spatial axes, got {}", context.op(), extents.size());
  if (shape.size() != extents.size() + 2 || !std::equal(extents.begin(), extents.end(), shape.begin() + 2))
    fail<ShapeError>("{}: expected a batch, channels and the extents {}, got shape {}", context.op(), extents, shape);
}

void check_windows(std::string_view op, const PoolAxis& axis) {
  const auto is_within = [](std::int64_t value, std::int64_t least, std::int64_t most = INT32_MAX) {
    return value >= least && value <= most;
  };
  bool valid = is_within(axis.input, 1, largest_count) && is_within(axis.output, 1, largest_count) &&
               is_within(axis.size, 0) && is_within(axis.stride, 1) && is_within(axis.dilation, 1) &&
               is_within(axis.padding_before, 0) && is_within(axis.padding_after, 0);
  if (valid && axis.size == 0) {
    valid = axis.dilation == 1 && (axis.output <= INT32_MAX || axis.output == axis.input);
  } else if (valid) {
    valid = axis.output - 1 <= (axis.padding_before + axis.input + axis.padding_after) / axis.stride;
  }
  if (!valid) fail<ShapeError>("{}: expected windows that start inside the padded input, got {}", op, describe(axis));
}

void check_real_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("{}: expected a real floating dtype, got {}", op, dtype);
}

}  // namespace tenslet::detail

namespace tenslet::nn::functional {
namespace {

using namespace detail;

void resample_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<ResampleAttributes>();
  const DType dtype = context.input().dtype;
  const bool only_moves = attributes.filter == ResampleFilter::nearest && !attributes.transposed;
  if (!only_moves || attributes.scale != 1 || is_complex(dtype)) check_real_floating(context.op(), dtype);
  Shape from;
  Shape to;
  for (const ResampleAxis& axis : attributes.axes) {
    check_windows(context.op(), axis.windows);
    if (axis.windows.dilation != 1 || !(axis.step >= 0) || !std::isfinite(axis.shift * axis.step + axis.origin)) {
      fail<ArgumentError>("resample: expected finite positions in rising order and no dilation, got {}",
                          describe(axis));
    }
    from.push_back(axis.windows.input);
    to.push_back(axis.windows.output);
  }
  check_spatial_input(context, attributes.transposed ? to : from);
  add_spatial_output(context, dtype, attributes.transposed ? from : to, attributes.channels_last);
}

void grid_sample_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<GridSampleAttributes>();
  const TensorSpec& x = context.input();
  const TensorSpec& grid = context.input(1);
  const std::size_t rank = attributes.extents.size();
  check_real_floating(context.op(), x.dtype);
  if (grid.dtype != x.dtype)
    fail<DTypeError>("grid_sample: expected a grid of the input's dtype, {}, got {}", x.dtype, grid.dtype);
  if ((rank != 2 && rank != 3) || x.shape.size() != rank + 2 || std::ranges::min(attributes.extents) < 1)
    fail<ShapeError>("grid_sample: expected an input with 4 or 5 axes and some pixels, got shape {}", x.shape);
  if (grid.shape.size() != rank + 2 || grid.shape[0] != x.shape[0] || grid.shape.back() != std::ssize(x.shape) - 2) {
    fail<ShapeError>("grid_sample: expected a grid of shape [{}, {}, {}] for an input of shape {}, got {}", x.shape[0],
                     rank == 2 ? "height, width" : "depth, height, width", rank, x.shape, grid.shape);
  }
  if (attributes.mode != Interpolation::nearest && attributes.mode != Interpolation::bilinear &&
      (attributes.mode != Interpolation::bicubic || rank != 2)) {
    fail<ArgumentError>(
        "grid_sample: expected mode bilinear or nearest, or bicubic for 4 axes, got another for shape {}", x.shape);
  }
  if (attributes.derivatives.size() != rank || std::ranges::min(attributes.derivatives) < 0)
    fail<ArgumentError>("grid_sample: expected {} orders of derivative, got {}", rank, attributes.derivatives);
  const Shape points(grid.shape.begin() + 1, grid.shape.end() - 1);
  check_spatial_input(context, attributes.transposed ? points : attributes.extents);
  add_spatial_output(context, x.dtype, attributes.transposed ? attributes.extents : points, attributes.channels_last);
}

void resample_gradient(GradientContext& context);
void grid_sample_gradient(GradientContext& context);

constinit const OpDef resample_op{"resample", 1, resample_rule, resample_gradient};
constinit const OpDef grid_sample_op{"grid_sample", 2, grid_sample_rule, grid_sample_gradient, Keep::inputs};

void resample_gradient(GradientContext& context) {
  ResampleAttributes attributes = context.attributes<ResampleAttributes>();
  attributes.transposed = !attributes.transposed;
  context.set(0, apply_one(resample_op, std::move(attributes), list_of(context.grad())));
}

void grid_sample_gradient(GradientContext& context) {
  const auto& recorded = context.attributes<GridSampleAttributes>();
  // The grid comes first, so that its temporaries are gone before the image's gradient is allocated.
  if (context.needs(1) && recorded.mode != Interpolation::nearest) {
    const DType dtype = computed_dtype(context.grad().dtype());
    const Tensor image = (recorded.transposed ? context.grad() : context.input()).astype(dtype);
    const Tensor values = recorded.transposed ? context.input() : context.grad();
    const Tensor grid = context.input(1).astype(dtype);
    TensorList coordinates;
    for (std::size_t axis = recorded.extents.size(); axis-- > 0;) {
      GridSampleAttributes slopes = recorded;
      slopes.transposed = false;
      ++slopes.derivatives[axis];
      coordinates.push_back(sum(apply_one(grid_sample_op, std::move(slopes), list_of(image, grid)) * values, 1));
    }
    context.set(1, stack(coordinates, -1));
  }
  if (context.needs(0)) {
    GridSampleAttributes opposite = recorded;
    opposite.transposed = !opposite.transposed;
    context.set(0, apply_one(grid_sample_op, std::move(opposite), list_of(context.grad(), context.input(1))));
  }
}

ResampleFilter filter_of(const InterpolateOptions& options, const Shape& shape) {
  const auto check_rank = [&](std::string_view mode, std::size_t rank) {
    if (shape.size() != rank)
      fail<ShapeError>("interpolate: expected a tensor with {} axes for mode {}, got shape {}", rank, mode, shape);
  };
  switch (options.mode) {
    case Interpolation::linear: check_rank("linear", 3); break;
    case Interpolation::bilinear: check_rank("bilinear", 4); break;
    case Interpolation::trilinear: check_rank("trilinear", 5); break;
    case Interpolation::bicubic:
      check_rank("bicubic", 4);
      return options.antialias ? ResampleFilter::smooth_cubic : ResampleFilter::cubic;
    default:
      if (options.align_corners || options.antialias) {
        fail<ArgumentError>("interpolate: expected a linear or cubic mode with {}, got {}",
                            options.antialias ? "antialias" : "align_corners",
                            options.mode == Interpolation::area ? "area" : "a nearest one");
      }
      return options.mode == Interpolation::area ? ResampleFilter::mean : ResampleFilter::nearest;
  }
  return options.antialias ? ResampleFilter::smooth_linear : ResampleFilter::linear;
}

/// The extents of each axis, and the step between its samples when the corners' outer edges line up.
std::vector<ResampleAxis> resized_axes(const Shape& shape, const InterpolateOptions& options) {
  const std::size_t rank = shape.size() - 2;
  if (options.size.has_value() == options.scale_factor.has_value())
    fail<ArgumentError>("interpolate: expected one of size and scale_factor, got {}",
                        options.size ? "both" : "neither");
  if (options.size && options.recompute_scale_factor)
    fail<ArgumentError>("interpolate: expected a scale_factor with recompute_scale_factor, got a size");

  Shape sizes;
  std::vector<double> factors;
  if (options.size) {
    sizes = per_axis("interpolate", "size", *options.size, rank, 1);
  } else {
    factors = options.scale_factor->values();
    if (factors.size() == 1) factors.resize(rank, factors[0]);
    if (factors.size() != rank)
      fail<ShapeError>("interpolate: expected one scale_factor or {}, got {}", rank, factors.size());
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const double size = std::floor(static_cast<double>(shape[axis + 2]) * factors[axis]);
      if (!(size >= 1 && size <= INT32_MAX)) {
        fail<ShapeError>("interpolate: expected a scale_factor that takes an extent of {} to one from 1 to {}, got {}",
                         shape[axis + 2], INT32_MAX, factors[axis]);
      }
      sizes.push_back(static_cast<std::int64_t>(size));
    }
  }
  std::vector<ResampleAxis> axes(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    axes[axis].windows = {shape[axis + 2], sizes[axis]};
    axes[axis].step = options.size || options.recompute_scale_factor
                          ? static_cast<double>(shape[axis + 2]) / static_cast<double>(sizes[axis])
                          : 1 / factors[axis];
  }
  return axes;
}

void place_samples(ResampleAxis& axis, const InterpolateOptions& options) {
  const std::int64_t input = axis.windows.input;
  const std::int64_t output = axis.windows.output;
  if (options.mode == Interpolation::nearest || options.mode == Interpolation::area) return;
  if (options.mode == Interpolation::nearest_exact) {
    axis.shift = 0.5;
    return;
  }
  if (options.align_corners)
    axis.step = output > 1 ? static_cast<double>(input - 1) / static_cast<double>(output - 1) : 0;
  // Both of these follow PyTorch: an extent that stays the same is copied, except by the plain cubic, and antialiasing
  // takes only its step from the aligned corners.
  if (input == output && (options.mode != Interpolation::bicubic || options.antialias)) axis.step = 1;
  if (!options.align_corners || options.antialias) {
    axis.shift = 0.5;
    axis.origin = -0.5;
  }
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const Shape& shape = x.shape();
  if (shape.size() < 3 || shape.size() > 5 || *std::min_element(shape.begin() + 2, shape.end()) == 0)
    fail<ShapeError>("interpolate: expected a batch, channels and 1 to 3 axes with elements, got shape {}", shape);
  ResampleAttributes attributes{resized_axes(shape, options), filter_of(options, shape)};
  for (ResampleAxis& axis : attributes.axes) place_samples(axis, options);
  const bool only_moves = attributes.filter == ResampleFilter::nearest;
  if (!only_moves && x.dtype() == DType::uint8)
    return round(resample(x.astype(DType::float32), std::move(attributes))).astype(DType::uint8);
  if (only_moves ? is_complex(x.dtype()) : !is_floating(x.dtype())) {
    fail<DTypeError>("interpolate: expected {}, got {}",
                     only_moves ? "a real dtype" : "a real floating dtype or uint8 for this mode", x.dtype());
  }
  return resample(x, std::move(attributes));
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const Shape& shape = x.shape();
  if (shape.size() != 4 && shape.size() != 5)
    fail<ShapeError>("grid_sample: expected an input with 4 or 5 axes, got shape {}", shape);
  GridSampleAttributes attributes{Shape(shape.begin() + 2, shape.end()), options.mode, options.padding_mode,
                                  options.align_corners};
  attributes.derivatives.resize(attributes.extents.size());
  attributes.channels_last = has_channels_innermost(x);
  register_spatial();
  return apply_one(grid_sample_op, std::move(attributes), list_of(x, grid));
}

Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options) {
  check_real_floating("affine_grid", theta.dtype());
  if ((size.size() != 4 && size.size() != 5) || size[0] < 0 || *std::min_element(size.begin() + 2, size.end()) < 1)
    fail<ShapeError>("affine_grid: expected a size with a batch, channels and 2 or 3 positive extents, got {}", size);
  const std::int64_t rank = std::ssize(size) - 2;
  if (const Shape expected{size[0], rank, rank + 1}; theta.shape() != expected)
    fail<ShapeError>("affine_grid: expected theta of shape {} for size {}, got {}", expected, size, theta.shape());
  checked_size("affine_grid", size);

  // Each axis adds its coordinates times a column of the maps, so only the last sum is as large as the grid.
  const DType dtype = computed_dtype(theta.dtype());
  Tensor maps = theta.astype(dtype);
  Tensor grid = maps.select(-1, rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = size[static_cast<std::size_t>(axis + 2)];
    const double end = options.align_corners && extent > 1 ? 1 : 1 - 1 / static_cast<double>(extent);
    const Tensor coordinates = linspace(-end, end, extent, {.dtype = dtype, .device = theta.device()}).unsqueeze(-1);
    maps = maps.unsqueeze(1);
    grid = grid.unsqueeze(-2) + coordinates * maps.select(-1, rank - 1 - axis);
  }
  return grid.contiguous().astype(theta.dtype());
}

}  // namespace tenslet::nn::functional

namespace tenslet::detail {

Tensor resample(const Tensor& x, ResampleAttributes attributes) {
  register_spatial();
  attributes.channels_last = has_channels_innermost(x);
  return apply_one(nn::functional::resample_op, std::move(attributes), list_of(x));
}

void register_resampling_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&nn::functional::resample_op, &nn::functional::grid_sample_op}) registry.add(*op);
}

}  // namespace tenslet::detail
