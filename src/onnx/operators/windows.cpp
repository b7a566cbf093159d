#include "onnx/operators/windows.h"

#include <algorithm>

#include "base/fail.h"
#include "base/integer_math.h"

namespace tenslet::detail::onnx {
namespace {

bool are_bounded(const Shape& values, std::size_t count, std::int64_t least) {
  return values.size() == count &&
         std::ranges::all_of(values, [&](std::int64_t value) { return value >= least && value <= INT32_MAX; });
}

AutoPad auto_pad_of(const NodeCall& node) {
  // Some exporters write an empty text for the default.
  if (node.text("auto_pad", "").empty()) return AutoPad::not_set;
  return static_cast<AutoPad>(node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
}

/// The padding that leaves a window for each stride of the extent.
std::int64_t same_padding(const SlidingWindows& windows, std::size_t axis, std::int64_t extent) {
  const std::int64_t stride = windows.strides[axis];
  const std::int64_t total = (divide_up(extent, stride) - 1) * stride + windows.span(axis) - extent;
  if (total > INT32_MAX) fail<ShapeError>("expected a padding of at most {}, but auto_pad needs {}", INT32_MAX, total);
  return std::max<std::int64_t>(total, 0);
}

}  // namespace

std::int64_t SlidingWindows::count(std::size_t axis, std::int64_t extent, bool ceil_mode) const {
  const std::int64_t padded = padding_before[axis] + extent + padding_after[axis];
  const std::int64_t room = padded - span(axis) + (ceil_mode ? strides[axis] - 1 : 0);
  if (room < 0 || extent < 1) {
    fail<ShapeError>(
        "expected a window that fits the extent {} of spatial axis {}, padded to {}, got one that spans {}", extent,
        axis, padded, span(axis));
  }
  const std::int64_t last = room / strides[axis];
  return ceil_mode && last * strides[axis] >= padding_before[axis] + extent ? last : last + 1;
}

Shape spatial_extents(const Shape& shape) {
  if (shape.size() < 3) fail<ShapeError>("expected a batch, channels and spatial axes, got shape {}", shape);
  return {shape.begin() + 2, shape.end()};
}

Shape bounded_integers(const NodeCall& node, std::string_view name, std::size_t count, std::int64_t least) {
  Shape values = node.integers(name, Shape{});
  if (values.empty()) values.resize(count, least);
  if (!are_bounded(values, count, least)) {
    fail<FormatError>("expected the attribute \"{}\" to have {} values from {} to {}, got {}", name, count, least,
                      INT32_MAX, values);
  }
  return values;
}

SlidingWindows windows_of(const NodeCall& node, const Shape& extents, const Shape& kernel) {
  const std::size_t count = extents.size();
  if (!are_bounded(kernel, count, 1))
    fail<ShapeError>("expected a kernel with {} extents from 1 to {}, got {}", count, INT32_MAX, kernel);
  const Shape pads = bounded_integers(node, "pads", 2 * count, 0);
  SlidingWindows windows{kernel,
                         bounded_integers(node, "strides", count, 1),
                         bounded_integers(node, "dilations", count, 1),
                         Shape(pads.begin(), pads.begin() + count),
                         Shape(pads.begin() + count, pads.end()),
                         auto_pad_of(node)};
  for (std::size_t axis = 0; windows.auto_pad != AutoPad::not_set && axis < count; ++axis) {
    const std::int64_t total = windows.auto_pad == AutoPad::valid ? 0 : same_padding(windows, axis, extents[axis]);
    windows.padding_before[axis] = windows.auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
    windows.padding_after[axis] = total - windows.padding_before[axis];
  }
  return windows;
}

SlidingWindows convolution_windows(const NodeCall& node, const Shape& input, const Shape& weight) {
  const Shape extents = spatial_extents(input);
  if (weight.size() != input.size())
    fail<ShapeError>("expected a weight with as many axes as the input of shape {}, got shape {}", input, weight);
  const Shape kernel = spatial_extents(weight);
  if (const Shape stated = node.integers("kernel_shape", kernel); stated != kernel)
    fail<ShapeError>("expected a weight with the kernel_shape {}, got shape {}", stated, weight);
  return windows_of(node, extents, kernel);
}

ConvAttributes convolution_attributes(const NodeCall& node, const Shape& input, const Shape& weight) {
  const SlidingWindows windows = convolution_windows(node, input, weight);
  return {windows.strides, windows.dilations, windows.padding_before, windows.padding_after, node.integer("group", 1)};
}

}  // namespace tenslet::detail::onnx
