// Copies that join, repeat, pad or reorder elements.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "core/trace.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"

namespace tenslet::detail::onnx {
namespace {

TensorList lower_concat(const NodeCall& node) {
  TensorList parts{node.input()};
  for (std::size_t index = 1; index < node.inputs().size(); ++index) parts.push_back(matching_input(node, index));
  return {concat(parts, node.integer("axis"))};
}

TensorList lower_tile(const NodeCall& node) {
  const Tensor& x = node.input();
  const Shape counts = node.integers_input(1);
  if (counts.size() != x.shape().size())
    fail<ShapeError>("expected a count for each axis of shape {}, got {}", x.shape(), counts);
  return {tile(x, counts)};
}

/// The listed axes counted from the front, or all axes.
Axes listed_axes(std::string_view op, const std::optional<Axes>& listed, const Tensor& x) {
  axis_mask(op, listed, x.shape().size());
  Axes axes;
  if (listed) {
    for (const std::int64_t axis : *listed) axes.push_back(axis < 0 ? axis + x.ndim() : axis);
  } else {
    for (std::int64_t axis = 0; axis < x.ndim(); ++axis) axes.push_back(axis);
  }
  return axes;
}

/// Pads by widths of either sign: the negative ones crop, before the others pad.
Tensor cropped_and_padded(Tensor x, std::vector<PadWidth> widths, PadMode mode, const Scalar& value) {
  for (std::int64_t axis = 0; axis < x.ndim(); ++axis) {
    auto& [before, after] = widths[static_cast<std::size_t>(axis)];
    if (before >= 0 && after >= 0) continue;
    const std::int64_t extent = x.size(axis);
    if (std::min(before, after) < -largest_count || std::max(before, after) > largest_count ||
        extent + before + after < 0) {
      fail<ShapeError>("cannot pad axis {}, of extent {}, by {} and {}", axis, extent, before, after);
    }
    const std::int64_t padded = extent + before + after;
    x = x.slice(axis, std::max<std::int64_t>(-before, 0), std::clamp<std::int64_t>(extent + after, 0, extent));
    before = std::clamp<std::int64_t>(before, 0, padded);
    after = padded - before - x.size(axis);
  }
  const bool grows = std::ranges::any_of(widths, [](const PadWidth& width) { return width != PadWidth(); });
  return grows ? pad(x, widths, mode, value) : x;
}

TensorList lower_pad(const NodeCall& node) {
  const Tensor& x = node.input();
  const Shape pads = node.opset() >= 11 ? node.integers_input(1) : node.integers("pads");
  const Axes axes = listed_axes("Pad", node.integers_from(3, 18, "axes"), x);
  if (pads.size() != 2 * axes.size())
    fail<ShapeError>("expected two pads for each of {} axes, got {}", axes.size(), pads);
  std::vector<PadWidth> widths(x.shape().size());
  for (std::size_t index = 0; index < axes.size(); ++index)
    widths[static_cast<std::size_t>(axes[index])] = {pads[index], pads[index + axes.size()]};

  constexpr std::array modes{PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap};
  const PadMode mode = modes[node.choice("mode", {"constant", "reflect", "edge", "wrap"})];
  if (!node.takes_input(2, 11, "value")) {
    const Scalar value = is_floating(x.dtype()) ? Scalar(node.real("value", 0.0F)) : Scalar(false);
    return {cropped_and_padded(x, widths, mode, value)};
  }
  if (mode != PadMode::constant || !node.has_input(2)) return {cropped_and_padded(x, widths, mode, false)};

  matching_input(node, 2);
  const Tensor value = scalar_input(node, 2);
  if (!value.requires_grad() && !is_placeholder(value)) return {cropped_and_padded(x, widths, mode, value.item())};
  // `pad` takes a plain number, which would lose the value's gradient and tie a trace to it.
  const Tensor inside = cropped_and_padded(full({}, true).broadcast_to(x.shape()), widths, mode, false);
  return {where(inside, cropped_and_padded(x, widths, mode, false), value)};
}

TensorList lower_center_crop_pad(const NodeCall& node) {
  const Tensor& x = node.input();
  const Shape extents = node.integers_input(1);
  checked_size("CenterCropPad", extents);
  const Axes axes = listed_axes("CenterCropPad", node.has("axes") ? std::optional(node.integers("axes")) : all_axes, x);
  if (extents.size() != axes.size())
    fail<ShapeError>("expected an extent for each of {} axes, got {}", axes.size(), extents);
  std::vector<PadWidth> widths(x.shape().size());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const std::int64_t growth = extents[index] - x.size(axes[index]);
    widths[static_cast<std::size_t>(axes[index])] = {growth / 2, growth - growth / 2};
  }
  return {cropped_and_padded(x, widths, PadMode::constant, false)};
}

std::int64_t block_size(const NodeCall& node) {
  const std::int64_t block = node.integer("blocksize");
  if (block < 1) fail<FormatError>("expected a positive blocksize, got {}", block);
  checked_size(node.node().op_type, {block, block});
  return block;
}

TensorList lower_depth_to_space(const NodeCall& node) {
  const Tensor& x = input_of_rank(node, 0, 4);
  const Shape& shape = x.shape();
  const std::int64_t block = block_size(node);
  if (shape[1] % (block * block) != 0)
    fail<ShapeError>("expected channels that are a multiple of {}, got shape {}", block * block, shape);
  const std::int64_t channels = shape[1] / (block * block);
  const Tensor blocks =
      node.choice("mode", {"DCR", "CRD"}) == 0
          ? x.reshape({shape[0], block, block, channels, shape[2], shape[3]}).permute({0, 3, 4, 1, 5, 2})
          : x.reshape({shape[0], channels, block, block, shape[2], shape[3]}).permute({0, 1, 4, 2, 5, 3});
  return {blocks.reshape({shape[0], channels, shape[2] * block, shape[3] * block})};
}

TensorList lower_space_to_depth(const NodeCall& node) {
  const Tensor& x = input_of_rank(node, 0, 4);
  const Shape& shape = x.shape();
  const std::int64_t block = block_size(node);
  if (shape[2] % block != 0 || shape[3] % block != 0)
    fail<ShapeError>("expected a height and a width that are multiples of {}, got shape {}", block, shape);
  const std::int64_t height = shape[2] / block;
  const std::int64_t width = shape[3] / block;
  const Tensor blocks = x.reshape({shape[0], shape[1], height, block, width, block}).permute({0, 3, 5, 1, 2, 4});
  return {blocks.reshape({shape[0], shape[1] * block * block, height, width})};
}

TensorList lower_trilu(const NodeCall& node) {
  const std::int64_t diagonal = node.has_input(1) ? integer_input(node, 1) : 0;
  return {node.flag("upper", true) ? triu(node.input(), diagonal) : tril(node.input(), diagonal)};
}

TensorList lower_reverse_sequence(const NodeCall& node) {
  const std::int64_t time_axis = node.integer("time_axis", 0);
  const std::int64_t batch_axis = node.integer("batch_axis", 1);
  if (std::min(time_axis, batch_axis) != 0 || std::max(time_axis, batch_axis) != 1)
    fail<FormatError>("expected 0 and 1 as the time and batch axes, got {} and {}", time_axis, batch_axis);
  const Tensor& x = node.input();
  const std::int64_t steps = x.size(time_axis);
  const Shape given = node.integers_input(1);
  if (std::ssize(given) != x.size(batch_axis))
    fail<ShapeError>("expected a length for each of {} sequences, got {}", x.size(batch_axis), given.size());
  for (const std::int64_t length : given) {
    if (length < 0 || length > steps) fail<IndexError>("expected lengths from 0 to {}, got {}", steps, length);
  }
  if (x.size() == 0) return {x};
  const Tensor lengths = node.input(1).to(x.device()).flatten().astype(DType::int64).unsqueeze(time_axis);
  const Tensor times = arange(steps).unsqueeze(batch_axis);
  const Tensor sources = where(times < lengths, lengths - 1 - times, times);
  const Tensor sequences = arange(x.size(batch_axis)).unsqueeze(time_axis);
  return {time_axis == 0 ? x(sources, sequences) : x(sequences, sources)};
}

constexpr auto operators = std::to_array<Operator>({
    {"CenterCropPad", lower_center_crop_pad},
    {"Concat", lower_concat},
    {"DepthToSpace", lower_depth_to_space},
    {"Pad", lower_pad},
    {"ReverseSequence", lower_reverse_sequence, true},
    {"SpaceToDepth", lower_space_to_depth},
    {"Tile", lower_tile},
    {"Trilu", lower_trilu},
});

}  // namespace

OperatorTable rearrangement_operators() { return operators; }

}  // namespace tenslet::detail::onnx
