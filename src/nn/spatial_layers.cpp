// The layers that have spatial axes: convolutions, pools and resizing.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "layout/shape.h"
#include "nn/construction.h"
#include "ops/nn/extents.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/layers/convolution.h"
#include "tenslet/nn/layers/spatial.h"

namespace tenslet {
namespace {

using namespace detail;
namespace functional = nn::functional;

/// Axis 0 is contiguous, then axis 1, and then the spatial axes in row-major order.
Strides fastest_strides(const Shape& shape) {
  Strides strides(shape);
  std::int64_t step = 1;
  for (std::size_t place = 0; place < shape.size(); ++place) {
    const std::size_t axis = place < 2 ? place : shape.size() + 1 - place;
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool are_all(const Shape& values, std::int64_t value) {
  return std::ranges::all_of(values, [&](std::int64_t each) { return each == value; });
}

/// A part of a description, which is left out where all the values are the default one.
std::string unless_default(std::string_view name, const Shape& values, std::int64_t default_value) {
  return are_all(values, default_value) ? "" : text(", {}={}", name, printed(values));
}

std::string printed_extents(const nn::Extents& extents) {
  return extents.values().size() == 1 ? text("{}", extents.values()[0]) : printed(extents.values());
}

void check_rank(std::string_view layer, const Tensor& input, std::size_t rank) {
  if (input.shape().size() != rank + 1 && input.shape().size() != rank + 2)
    fail<ShapeError>("{}: expected {} or {} axes, got shape {}", layer, rank + 1, rank + 2, input.shape());
}

}  // namespace

namespace detail {

FilterLayer::FilterLayer(const char* family, std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
                         const nn::Extents& kernel_size, const nn::Extents& stride, const nn::Extents& dilation,
                         std::int64_t groups)
    : name_(text("{}{}d", family, rank)),
      in_channels_(checked_count(name_, "in_channels", in_channels, 0)),
      out_channels_(checked_count(name_, "out_channels", out_channels, 0)),
      kernel_size_(per_axis(name_, "kernel_size", kernel_size, rank, 1)),
      stride_(per_axis(name_, "stride", stride, rank, 1)),
      dilation_(per_axis(name_, "dilation", dilation, rank, 1)),
      groups_(checked_count(name_, "groups", groups, 1)) {
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    fail<ShapeError>("{}: expected channels that divide into {} groups, got {} in and {} out", name_, groups,
                     in_channels, out_channels);
  }
}

void FilterLayer::make_parameters(bool transposed, bool has_bias, DType dtype) {
  checked_floating(name_, dtype);
  Shape shape =
      transposed ? Shape{in_channels_, out_channels_ / groups_} : Shape{out_channels_, in_channels_ / groups_};
  for (const std::int64_t extent : kernel_size_) shape.push_back(extent);
  const double bound = fan_bound(checked_size(name_, shape) / std::max<std::int64_t>(shape[0], 1));
  weight = uniform_parameter(shape, bound, dtype, fastest_strides(shape));
  if (has_bias) bias = uniform_parameter({out_channels_}, bound, dtype);
}

std::string FilterLayer::describe(const std::string& padding) const {
  return text("{}, {}, kernel_size={}, stride={}{}{}{}{}", in_channels_, out_channels_, printed(kernel_size_),
              printed(stride_), padding, unless_default("dilation", dilation_, 1),
              groups_ == 1 ? "" : text(", groups={}", groups_), bias.defined() ? "" : ", bias=False");
}

ConvLayer::ConvLayer(std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
                     const nn::Extents& kernel_size, const nn::ConvLayerOptions& options)
    : FilterLayer("Conv", rank, in_channels, out_channels, kernel_size, options.stride, options.dilation,
                  options.groups),
      padding_(options.padding),
      padding_mode_(options.padding_mode) {
  if (!padding_.is_same()) {
    padding_ = per_axis(name_, "padding", options.padding.widths(), rank, 0);
  } else if (!are_all(stride_, 1)) {
    fail<ShapeError>("{}: expected a stride of 1 with the padding \"same\", got {}", name_, stride_);
  }
  make_parameters(false, options.bias, options.dtype);
}

Tensor ConvLayer::padded(const Tensor& input) const {
  const std::size_t rank = kernel_size_.size();
  check_rank(name_, input, rank);
  std::vector<PadWidth> widths(input.shape().size() - rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t total =
        padding_.is_same() ? dilation_[axis] * (kernel_size_[axis] - 1) : 2 * padding_.widths().values()[axis];
    widths.push_back({total / 2, total - total / 2});
  }
  constexpr std::array modes{PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap};
  return pad(input, widths, modes.at(static_cast<std::size_t>(padding_mode_)));
}

Tensor ConvLayer::forward(const Tensor& input) {
  constexpr std::array functions{functional::conv1d, functional::conv2d, functional::conv3d};
  const auto function = functions.at(kernel_size_.size() - 1);
  if (padding_mode_ == nn::PaddingMode::zeros)
    return function(input, weight, if_defined(bias), {stride_, padding_, dilation_, groups_});
  return function(padded(input), weight, if_defined(bias), {stride_, 0, dilation_, groups_});
}

std::string ConvLayer::extra_repr() const {
  constexpr std::array modes{"", ", padding_mode=reflect", ", padding_mode=replicate", ", padding_mode=circular"};
  return describe(padding_.is_same() ? ", padding=same" : unless_default("padding", padding_.widths().values(), 0)) +
         modes.at(static_cast<std::size_t>(padding_mode_));
}

ConvTransposeLayer::ConvTransposeLayer(std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
                                       const nn::Extents& kernel_size, const nn::ConvTransposeLayerOptions& options)
    : FilterLayer("ConvTranspose", rank, in_channels, out_channels, kernel_size, options.stride, options.dilation,
                  options.groups),
      padding_(per_axis(name_, "padding", options.padding, rank, 0)),
      output_padding_(per_axis(name_, "output_padding", options.output_padding, rank, 0)) {
  make_parameters(true, options.bias, options.dtype);
}

Tensor ConvTransposeLayer::convolve(const Tensor& input, const Shape& output_padding) const {
  constexpr std::array functions{functional::conv_transpose1d, functional::conv_transpose2d,
                                 functional::conv_transpose3d};
  return functions.at(kernel_size_.size() - 1)(input, weight, if_defined(bias),
                                               {stride_, padding_, output_padding, groups_, dilation_});
}

Tensor ConvTransposeLayer::operator()(const Tensor& input, const Shape& output_size) const {
  const std::size_t rank = kernel_size_.size();
  check_rank(name_, input, rank);
  if (output_size.size() != rank && output_size.size() != input.shape().size()) {
    fail<ShapeError>("{}: expected an output_size of {} or {} extents, got {}", name_, rank, input.ndim(), output_size);
  }
  Shape output_padding;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t steps = input.shape()[input.shape().size() - rank + axis] - 1;
    if (steps > largest_count / stride_[axis])
      fail<ShapeError>("{}: the result for an input of shape {} is too large", name_, input.shape());
    const std::int64_t least =
        steps * stride_[axis] - 2 * padding_[axis] + dilation_[axis] * (kernel_size_[axis] - 1) + 1;
    const std::int64_t wanted = output_size[output_size.size() - rank + axis];
    if (wanted < least || wanted >= least + stride_[axis]) {
      fail<ShapeError>("{}: expected an output_size from {} to {} on spatial axis {}, got {}", name_, least,
                       least + stride_[axis] - 1, axis, wanted);
    }
    output_padding.push_back(wanted - least);
  }
  return convolve(input, output_padding);
}

std::string ConvTransposeLayer::extra_repr() const {
  return describe(unless_default("padding", padding_, 0) + unless_default("output_padding", output_padding_, 0));
}

std::string describe_pool(const nn::Extents& kernel_size, const functional::MaxPoolOptions& options) {
  return text("kernel_size={}, stride={}, padding={}, dilation={}, ceil_mode={}", printed_extents(kernel_size),
              printed_extents(options.stride.value_or(kernel_size)), printed_extents(options.padding),
              printed_extents(options.dilation), printed(options.ceil_mode));
}

std::string describe_pool(const nn::Extents& kernel_size, const functional::AvgPoolOptions& options) {
  return text("kernel_size={}, stride={}, padding={}, ceil_mode={}", printed_extents(kernel_size),
              printed_extents(options.stride.value_or(kernel_size)), printed_extents(options.padding),
              printed(options.ceil_mode));
}

std::string describe_pool(const nn::Extents& output_size) { return "output_size=" + printed_extents(output_size); }

}  // namespace detail

std::string nn::Upsample::extra_repr() const {
  constexpr std::array modes{"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"};
  std::string description = options_.size ? text("size={}, ", printed_extents(*options_.size)) : "";
  if (options_.scale_factor) {
    std::string factors;
    for (const double factor : options_.scale_factor->values()) factors += text(", {}", factor);
    description += text("scale_factor=({}), ", factors.erase(0, 2));
  }
  return description + text("mode='{}'", modes.at(static_cast<std::size_t>(options_.mode)));
}

}  // namespace tenslet
