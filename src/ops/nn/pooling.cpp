// Pooling: the op for maxima and its adjoint. Averages are a kind of resampling.

#include "tenslet/nn/pooling.h"

#include <vector>

#include "core/call.h"
#include "layout/windows.h"
#include "ops/nn/extents.h"
#include "ops/nn/pooling.h"
#include "ops/nn/spatial.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/reduction.h"

namespace tenslet::nn::functional {
namespace {

using namespace detail;
using PoolAxes = std::vector<PoolAxis>;

Shape extents_of(const PoolAxes& axes, std::int64_t PoolAxis::* side) {
  Shape extents;
  for (const PoolAxis& axis : axes) extents.push_back(axis.*side);
  return extents;
}

DType place_dtype(std::string_view op, const PoolAxes& axes) {
  Shape window;
  for (const PoolAxis& axis : axes) window.push_back(widest_window(axis));
  const std::int64_t places = checked_size(op, window);
  if (places > UINT32_MAX)
    fail<ShapeError>("{}: expected windows of at most {} elements, got {}", op, UINT32_MAX, window);
  return places <= 256 ? DType::uint8 : DType::uint32;
}

void check_ordered(std::string_view op, DType dtype) {
  if (!is_integer(dtype) && !is_floating(dtype))
    fail<DTypeError>("{}: expected an integer or real floating dtype, got {}", op, dtype);
}

void max_pool_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<MaxPoolAttributes>();
  check_ordered(context.op(), context.input().dtype);
  check_spatial_input(context, extents_of(attributes.axes, &PoolAxis::input));
  for (const PoolAxis& axis : attributes.axes) check_windows(context.op(), axis);
  const Shape extents = extents_of(attributes.axes, &PoolAxis::output);
  add_spatial_output(context, context.input().dtype, extents, attributes.channels_last);
  if (attributes.places)
    add_spatial_output(context, place_dtype(context.op(), attributes.axes), extents, attributes.channels_last);
}

void max_unpool_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<MaxPoolAttributes>();
  check_real_floating(context.op(), context.input().dtype);
  check_spatial_input(context, extents_of(attributes.axes, &PoolAxis::output));
  for (const PoolAxis& axis : attributes.axes) check_windows(context.op(), axis);
  const TensorSpec& places = context.input(1);
  if (const DType expected = place_dtype(context.op(), attributes.axes); places.dtype != expected)
    fail<DTypeError>("max_unpool: expected {} places, got {}", expected, places.dtype);
  if (places.shape != context.input().shape)
    fail<ShapeError>("max_unpool: expected places of shape {}, got {}", context.input().shape, places.shape);
  add_spatial_output(context, context.input().dtype, extents_of(attributes.axes, &PoolAxis::input),
                     attributes.channels_last);
}

/// Turns each maximum's place, its offset inside its window, into PyTorch's index: the row-major position among the
/// input's spatial axes, or -1 for a window with no element.
Tensor indices_at(const Tensor& places, const PoolAxes& axes) {
  const DeviceScope scope(places.device());
  if (places.size() == 0) return empty(places.shape(), DType::int64);
  // A position is that of its window's first element, plus a distance that depends on the place alone.
  Tensor corners = zeros({}, DType::int64);
  Tensor distances = corners;
  bool some_are_empty = false;
  for (const PoolAxis& axis : axes) {
    std::vector<std::int64_t> firsts(static_cast<std::size_t>(axis.output));
    for (std::int64_t index = 0; std::int64_t& first : firsts) {
      const Positions window = window_at(axis, index++);
      some_are_empty = some_are_empty || window.count == 0;
      first = window.count == 0 ? -1 : window.first;
    }
    const Tensor along = tensor(std::move(firsts));
    const Tensor outer = corners.unsqueeze(-1);
    corners = outer * axis.input + along;
    if (some_are_empty) corners = where(minimum(outer, along) < 0, -1, corners);
    distances = distances.unsqueeze(-1) * axis.input + arange(widest_window(axis)) * axis.dilation;
  }
  return take(distances.flatten(), places, 0) + corners;
}

void max_pool_gradient(GradientContext& context);

void max_unpool_gradient(GradientContext& context) {
  const Shape& shape = context.input_spec().shape;
  if (context.input_spec().size() == 0) return;
  const Shape planes{shape[0], shape[1], -1};
  const Tensor indices = indices_at(context.input(1), context.attributes<MaxPoolAttributes>().axes).reshape(planes);
  context.set(0, where(indices < 0, 0, take_along_axis(context.grad().reshape(planes), indices)).reshape(shape));
}

constinit const OpDef max_pool_op{"max_pool", 1, max_pool_rule, max_pool_gradient, Keep::outputs};
constinit const OpDef max_unpool_op{"max_unpool", 2, max_unpool_rule, max_unpool_gradient, Keep::discrete_inputs};

void max_pool_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<MaxPoolAttributes>();
  if (!attributes.places) fail<AutogradError>("max_pool: the gradient needs the places, which were not asked for");
  context.set(0, apply_one(max_unpool_op, attributes, list_of(context.grad(), context.output(1))));
}

TensorList run_max_pool(const Tensor& x, PoolAxes axes, bool places) {
  register_spatial();
  return apply(max_pool_op, MaxPoolAttributes{std::move(axes), places, has_channels_innermost(x)}, list_of(x));
}

/// A call of a public function: its name, and an input that may lack the batch axis.
class Pooling {
 public:
  Pooling(std::string_view name, std::size_t rank, const Tensor& x) : name_(name), rank_(rank), x_(x) {
    const Shape& shape = x.shape();
    if (shape.size() != rank + 1 && shape.size() != rank + 2) {
      fail<ShapeError>("{}: expected a tensor with {} axes, or {} without the batch, got shape {}", name, rank + 2,
                       rank + 1, shape);
    }
    extents_ = Shape(shape.end() - rank, shape.end());
    if (std::ranges::min(extents_) == 0)
      fail<ShapeError>("{}: expected elements along each of the last {} axes, got shape {}", name, rank, shape);
  }

  Tensor maxima(const Extents& size, const MaxPoolOptions& options) const { return maxima(windows(size, options)); }
  Tensor maxima(const Extents& output_size) const { return maxima(adaptive_windows(output_size)); }

  MaxPoolResult indexed_maxima(const Extents& size, const MaxPoolOptions& options) const {
    return indexed_maxima(windows(size, options));
  }
  MaxPoolResult indexed_maxima(const Extents& output_size) const {
    return indexed_maxima(adaptive_windows(output_size));
  }

  Tensor means(const Extents& size, const AvgPoolOptions& options) const {
    const PoolAxes axes = windows(size, {options.stride, options.padding, 1, options.ceil_mode});
    if (!options.divisor_override)
      return sums(axes, options.count_include_pad ? ResampleFilter::padded_mean : ResampleFilter::mean, 1);
    if (options.divisor_override == 0)
      fail<ArgumentError>("{}: expected a divisor_override other than 0, got 0", name_);
    return sums(axes, ResampleFilter::sum, 1 / static_cast<double>(*options.divisor_override));
  }

  Tensor means(const Extents& output_size) const {
    const PoolAxes axes = adaptive_windows(output_size);
    if (std::ranges::max(extents_of(axes, &PoolAxis::output)) > 1) return sums(axes, ResampleFilter::mean, 1);
    // The gradient of a reduction is a broadcast view, which takes no memory.
    check_real_floating(name_, x_.dtype());
    Axes spatial;
    while (spatial.size() < rank_) spatial.push_back(-1 - std::ssize(spatial));
    return mean(x_, spatial, {.keepdims = true});
  }

 private:
  bool is_batched() const { return x_.shape().size() == rank_ + 2; }
  Tensor batch() const { return is_batched() ? x_ : x_.unsqueeze(0); }
  Tensor as_given(const Tensor& result) const { return is_batched() ? result : result.squeeze(0); }

  PoolAxes windows(const Extents& kernel_size, const MaxPoolOptions& options) const {
    const Shape sizes = per_axis(name_, "kernel_size", kernel_size, rank_, 1);
    const Shape strides = options.stride ? per_axis(name_, "stride", *options.stride, rank_, 1) : sizes;
    const Shape paddings = per_axis(name_, "padding", options.padding, rank_, 0);
    const Shape dilations = per_axis(name_, "dilation", options.dilation, rank_, 1);
    PoolAxes axes(rank_);
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      const std::int64_t span = (sizes[axis] - 1) * dilations[axis] + 1;
      const std::int64_t stride = strides[axis];
      const std::int64_t padding = paddings[axis];
      if (padding > span / 2) {
        fail<ShapeError>("{}: expected a padding of at most half the window, which spans {}, got {}", name_, span,
                         padding);
      }
      const std::int64_t room = extents_[axis] + 2 * padding - span + (options.ceil_mode ? stride - 1 : 0);
      if (room < 0) {
        fail<ShapeError>("{}: expected a window that fits shape {} with padding {}, got one that spans {}", name_,
                         x_.shape(), paddings, span);
      }
      std::int64_t count = room / stride + 1;
      if (options.ceil_mode && (count - 1) * stride >= extents_[axis] + padding) --count;
      axes[axis] = {extents_[axis], count, sizes[axis], stride, dilations[axis], padding, padding};
    }
    return axes;
  }

  PoolAxes adaptive_windows(const Extents& output_size) const {
    const Shape sizes = per_axis(name_, "output_size", output_size, rank_, -1);
    PoolAxes axes(rank_);
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      if (sizes[axis] == 0) fail<ShapeError>("{}: expected an output_size of at least 1, got {}", name_, sizes);
      axes[axis] = {extents_[axis], sizes[axis] == -1 ? extents_[axis] : sizes[axis]};
    }
    return axes;
  }

  Tensor maxima(PoolAxes axes) const {
    check_ordered(name_, x_.dtype());
    return as_given(window_maxima(batch(), std::move(axes)));
  }

  MaxPoolResult indexed_maxima(const PoolAxes& axes) const {
    check_ordered(name_, x_.dtype());
    const auto [values, indices] = indexed_window_maxima(batch(), axes);
    return {as_given(values), as_given(indices)};
  }

  Tensor sums(const PoolAxes& axes, ResampleFilter filter, double scale) const {
    check_real_floating(name_, x_.dtype());
    ResampleAttributes attributes{.filter = filter, .scale = scale};
    for (const PoolAxis& axis : axes) attributes.axes.push_back({axis});
    return as_given(resample(batch(), std::move(attributes)));
  }

  std::string_view name_;
  std::size_t rank_;
  const Tensor& x_;
  Shape extents_;
};

}  // namespace

Tensor max_pool1d(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options) {
  return Pooling("max_pool1d", 1, x).maxima(kernel_size, options);
}
Tensor max_pool2d(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options) {
  return Pooling("max_pool2d", 2, x).maxima(kernel_size, options);
}
Tensor max_pool3d(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options) {
  return Pooling("max_pool3d", 3, x).maxima(kernel_size, options);
}

MaxPoolResult max_pool1d_with_indices(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options) {
  return Pooling("max_pool1d_with_indices", 1, x).indexed_maxima(kernel_size, options);
}
MaxPoolResult max_pool2d_with_indices(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options) {
  return Pooling("max_pool2d_with_indices", 2, x).indexed_maxima(kernel_size, options);
}
MaxPoolResult max_pool3d_with_indices(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options) {
  return Pooling("max_pool3d_with_indices", 3, x).indexed_maxima(kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, const Extents& kernel_size, const AvgPoolOptions& options) {
  return Pooling("avg_pool1d", 1, x).means(kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Extents& kernel_size, const AvgPoolOptions& options) {
  return Pooling("avg_pool2d", 2, x).means(kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Extents& kernel_size, const AvgPoolOptions& options) {
  return Pooling("avg_pool3d", 3, x).means(kernel_size, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_avg_pool1d", 1, x).means(output_size);
}
Tensor adaptive_avg_pool2d(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_avg_pool2d", 2, x).means(output_size);
}
Tensor adaptive_avg_pool3d(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_avg_pool3d", 3, x).means(output_size);
}

Tensor adaptive_max_pool1d(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_max_pool1d", 1, x).maxima(output_size);
}
Tensor adaptive_max_pool2d(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_max_pool2d", 2, x).maxima(output_size);
}
Tensor adaptive_max_pool3d(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_max_pool3d", 3, x).maxima(output_size);
}

MaxPoolResult adaptive_max_pool1d_with_indices(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_max_pool1d_with_indices", 1, x).indexed_maxima(output_size);
}
MaxPoolResult adaptive_max_pool2d_with_indices(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_max_pool2d_with_indices", 2, x).indexed_maxima(output_size);
}
MaxPoolResult adaptive_max_pool3d_with_indices(const Tensor& x, const Extents& output_size) {
  return Pooling("adaptive_max_pool3d_with_indices", 3, x).indexed_maxima(output_size);
}

}  // namespace tenslet::nn::functional

namespace tenslet::detail {

Tensor window_maxima(const Tensor& x, std::vector<PoolAxis> axes) {
  return std::move(nn::functional::run_max_pool(x, std::move(axes), is_grad_enabled() && x.requires_grad())[0]);
}

nn::functional::MaxPoolResult indexed_window_maxima(const Tensor& x, const std::vector<PoolAxis>& axes) {
  const TensorList results = nn::functional::run_max_pool(x, axes, true);
  return {results[0], nn::functional::indices_at(results[1], axes)};
}

void register_pooling_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&nn::functional::max_pool_op, &nn::functional::max_unpool_op}) registry.add(*op);
}

}  // namespace tenslet::detail
