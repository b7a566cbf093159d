// The layers that have spatial axes: convolutions, pools and resizing.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "layout/shape.h"
#include "nn/construction.h"
#include "nn/layer_functions.h"
#include "ops/nn/extents.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/layers/convolution.h"
#include "tenslet/nn/layers/spatial.h"

namespace tenslet {
namespace {

using namespace detail;
namespace functional = nn::functional;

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
                         const nn::Extents& kernel_size, const nn::Extents& steps, const nn::Extents& spacing,
                         std::int64_t groups)
    : name_(text("{}{}d", family, rank)),
      in_channels_(checked_count(name_, "in_channels", in_channels, 0)),
      out_channels_(checked_count(name_, "out_channels", out_channels, 0)),
      kernel_size_(per_axis(name_, "kernel_size", kernel_size, rank, 1)),
      groups_(checked_count(name_, "groups", groups, 1)) {
  stride = per_axis(name_, "stride", steps, rank, 1);
  dilation = per_axis(name_, "dilation", spacing, rank, 1);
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
  weight = uniform_parameter(shape, bound, dtype, filter_strides(shape));
  if (has_bias) bias = uniform_parameter({out_channels_}, bound, dtype);
}

std::string FilterLayer::describe(const std::string& padding) const {
  return text("{}, {}, kernel_size={}, stride={}{}{}{}{}", in_channels_, out_channels_, printed(kernel_size_),
              printed(stride.values()), padding, unless_default("dilation", dilation.values(), 1),
              groups_ == 1 ? "" : text(", groups={}", groups_), bias.defined() ? "" : ", bias=False");
}

ConvLayer::ConvLayer(std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
                     const nn::Extents& kernel_size, const nn::ConvLayerOptions& options)
    : FilterLayer("Conv", rank, in_channels, out_channels, kernel_size, options.stride, options.dilation,
                  options.groups),
      padding(options.padding),
      padding_mode(options.padding_mode) {
  if (!padding.is_same()) {
    padding = per_axis(name_, "padding", options.padding.widths(), rank, 0);
  } else if (!are_all(stride.values(), 1)) {
    fail<ShapeError>("{}: expected a stride of 1 with the padding \"same\", got {}", name_, stride.values());
  }
  make_parameters(false, options.bias, options.dtype);
}

Tensor padded_for_convolution(std::string_view layer, const Tensor& input, const Shape& kernel_size,
                              const nn::ConvPadding& padding, const nn::Extents& dilation, nn::PaddingMode mode) {
  const std::size_t rank = kernel_size.size();
  check_rank(layer, input, rank);
  const Shape kernel = per_axis(layer, "kernel_size", kernel_size, rank, 1);
  const Shape spacing = per_axis(layer, "dilation", dilation, rank, 1);
  const Shape given = padding.is_same() ? Shape() : per_axis(layer, "padding", padding.widths(), rank, 0);
  std::vector<PadWidth> widths(input.shape().size() - rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t total = padding.is_same() ? spacing[axis] * (kernel[axis] - 1) : 2 * given[axis];
    widths.push_back({total / 2, total - total / 2});
  }
  constexpr std::array modes{PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap};
  return pad(input, widths, modes.at(static_cast<std::size_t>(mode)));
}

Tensor ConvLayer::forward(const Tensor& input) {
  constexpr std::array functions{functional::conv1d, functional::conv2d, functional::conv3d};
  const auto function = functions.at(kernel_size_.size() - 1);
  if (padding_mode == nn::PaddingMode::zeros)
    return function(input, weight, if_defined(bias), {stride, padding, dilation, groups_});
  const Tensor padded = padded_for_convolution(name_, input, kernel_size_, padding, dilation, padding_mode);
  return function(padded, weight, if_defined(bias), {stride, 0, dilation, groups_});
}

std::string ConvLayer::extra_repr() const {
  constexpr std::array modes{"", ", padding_mode=reflect", ", padding_mode=replicate", ", padding_mode=circular"};
  return describe(padding.is_same() ? ", padding=same" : unless_default("padding", padding.widths().values(), 0)) +
         modes.at(static_cast<std::size_t>(padding_mode));
}

ConvTransposeLayer::ConvTransposeLayer(std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
                                       const nn::Extents& kernel_size, const nn::ConvTransposeLayerOptions& options)
    : FilterLayer("ConvTranspose", rank, in_channels, out_channels, kernel_size, options.stride, options.dilation,
                  options.groups),
      padding(per_axis(name_, "padding", options.padding, rank, 0)),
      output_padding(per_axis(name_, "output_padding", options.output_padding, rank, 0)) {
  make_parameters(true, options.bias, options.dtype);
}

Tensor ConvTransposeLayer::convolve(const Tensor& input, const nn::Extents& extra) const {
  constexpr std::array functions{functional::conv_transpose1d, functional::conv_transpose2d,
                                 functional::conv_transpose3d};
  return functions.at(kernel_size_.size() - 1)(input, weight, if_defined(bias),
                                               {stride, padding, extra, groups_, dilation});
}

Shape output_padding_for(std::string_view layer, const Tensor& input, const Shape& output_size,
                         const Shape& kernel_size, const nn::Extents& stride, const nn::Extents& padding,
                         const nn::Extents& dilation) {
  const std::size_t rank = kernel_size.size();
  check_rank(layer, input, rank);
  if (output_size.size() != rank && output_size.size() != input.shape().size()) {
    fail<ShapeError>("{}: expected an output_size of {} or {} extents, got {}", layer, rank, input.ndim(), output_size);
  }
  const Shape kernel = per_axis(layer, "kernel_size", kernel_size, rank, 1);
  const Shape strides = per_axis(layer, "stride", stride, rank, 1);
  const Shape widths = per_axis(layer, "padding", padding, rank, 0);
  const Shape spacing = per_axis(layer, "dilation", dilation, rank, 1);
  Shape output_padding;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t steps = input.shape()[input.shape().size() - rank + axis] - 1;
    if (steps > largest_count / strides[axis])
      fail<ShapeError>("{}: the result for an input of shape {} is too large", layer, input.shape());
    const std::int64_t least = steps * strides[axis] - 2 * widths[axis] + spacing[axis] * (kernel[axis] - 1) + 1;
    const std::int64_t wanted = output_size[output_size.size() - rank + axis];
    if (wanted < least || wanted >= least + strides[axis]) {
      fail<ShapeError>("{}: expected an output_size from {} to {} on spatial axis {}, got {}", layer, least,
                       least + strides[axis] - 1, axis, wanted);
    }
    output_padding.push_back(wanted - least);
  }
  return output_padding;
}

Tensor ConvTransposeLayer::operator()(const Tensor& input, const Shape& output_size) const {
  return convolve(input, output_padding_for(name_, input, output_size, kernel_size_, stride, padding, dilation));
}

std::string ConvTransposeLayer::extra_repr() const {
  return describe(unless_default("padding", padding.values(), 0) +
                  unless_default("output_padding", output_padding.values(), 0));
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
