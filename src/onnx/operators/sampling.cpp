// Reading pictures at given points, and adding patches back into them.

#include <array>
#include <bit>

#include "base/fail.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "onnx/operators/windows.h"
#include "ops/nn/convolution.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/matmul.h"
#include "tenslet/nn/resampling.h"

namespace tenslet::detail::onnx {
namespace {

namespace functional = nn::functional;

/// `grid_sample`, which also takes signals, as pictures of one row.
Tensor sampled(const Tensor& x, const Tensor& grid, const functional::GridSampleOptions& options) {
  if (x.ndim() != 3) return functional::grid_sample(x, grid, options);
  if (grid.ndim() != 3 || grid.size(2) != 1)
    fail<ShapeError>("expected a grid of shape [N, length, 1] for shape {}, got {}", x.shape(), grid.shape());
  const Tensor points = concat({grid, zeros_like(grid)}, 2).unsqueeze(1);
  return functional::grid_sample(x.unsqueeze(2), points, options).squeeze(2);
}

TensorList grid_sample(const NodeCall& node) {
  using nn::Interpolation;
  // Opset 20 took "bi" off the names.
  constexpr std::array modes{Interpolation::bilinear, Interpolation::bilinear, Interpolation::nearest,
                             Interpolation::bicubic, Interpolation::bicubic};
  const functional::GridSampleOptions options{
      modes[node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
      static_cast<nn::GridPadding>(node.choice("padding_mode", {"zeros", "border", "reflection"})),
      node.flag("align_corners")};
  const Tensor& x = node.input();
  const Tensor& grid = floating_input(node, 1);
  const DType dtype = is_inexact(x.dtype()) ? promote_types(x.dtype(), grid.dtype()) : DType::float64;
  return {sampled(x.astype(dtype), grid.astype(dtype), options).astype(x.dtype())};
}

TensorList affine_grid(const NodeCall& node) {
  return {functional::affine_grid(node.input(), node.integers_input(1), {node.flag("align_corners")})};
}

/// For each element of a window and each window, as a matrix, the position along an axis of the unpadded input.
Tensor tap_positions(const SlidingWindows& windows, const Shape& counts, std::size_t axis) {
  const auto indices = [&](const Shape& extents) {
    Shape along{extents[axis]};
    along.resize(extents.size() - axis, 1);
    return arange(extents[axis]).reshape(along).broadcast_to(extents).flatten();
  };
  return indices(windows.kernel).unsqueeze(1) * windows.dilations[axis] +
         (indices(counts) * windows.strides[axis] - windows.padding_before[axis]);
}

Shape joined(Shape leading, const Shape& extents) {
  for (const std::int64_t extent : extents) leading.push_back(extent);
  return leading;
}

TensorList deform_conv(const NodeCall& node) {
  const Tensor x = computed_input(node);
  const Tensor weight = computed_input(node, 1);
  const SlidingWindows windows = convolution_windows(node, x.shape(), weight.shape());
  const ConvAttributes attributes = convolution_attributes(node, x.shape(), weight.shape());
  const Shape shape = convolved_shape("deform_conv", x.shape(), weight.shape(), attributes, false);
  const Shape extents = spatial_extents(x.shape());
  const Shape counts = spatial_extents(shape);
  const std::int64_t rank = std::ssize(extents);
  const std::int64_t offset_groups = count_attribute(node, "offset_group", 1);
  if (x.size(1) % offset_groups != 0 || x.size(1) == 0)
    fail<ShapeError>("expected an offset_group that divides the {} channels, got {}", x.size(1), offset_groups);
  const std::int64_t batch = x.size(0);
  const std::int64_t pictures = batch * offset_groups;
  const std::int64_t taps = checked_size("deform_conv", windows.kernel);
  const std::int64_t points = checked_size("deform_conv", counts);
  const std::int64_t maps = checked_size("deform_conv", {offset_groups, taps});

  // Each group of channels that shares offsets is a picture, which is read at every tap of every window.
  const Tensor offsets = shaped_input(node, 2, "offset", joined({batch, maps * rank}, counts))
                             .astype(x.dtype())
                             .reshape({pictures, taps, rank, points});
  // A grid runs from -1 to 1, which places whole pixels exactly only if the extents are powers of two.
  Shape padded = extents;
  TensorList coordinates;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    padded[axis] = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extents[axis])));
    const Tensor positions =
        offsets.select(2, static_cast<std::int64_t>(axis)) + tap_positions(windows, counts, axis).astype(x.dtype());
    coordinates.push_back((positions * 2 + 1) / padded[axis] - 1);
  }
  Shape grid{pictures, taps * points};
  grid.resize(extents.size() + 1, 1);
  grid.push_back(rank);
  const std::int64_t channels = x.size(1) / offset_groups;
  const Tensor source = pad_to(x.reshape(joined({pictures, channels}, extents)), joined({pictures, channels}, padded));
  Tensor patches =
      sampled(source, stack(coordinates, -1).reshape(grid), {}).reshape({pictures, channels, taps, points});
  if (node.has_input(4))
    patches =
        patches * shaped_input(node, 4, "mask", joined({batch, maps}, counts)).reshape({pictures, 1, taps, points});

  const std::int64_t depth = weight.size(1) * taps;
  Tensor y = matmul(weight.reshape({attributes.groups, shape[1] / attributes.groups, depth}),
                    patches.reshape({batch, attributes.groups, depth, points}))
                 .flatten(1, 2);
  if (node.has_input(3)) y = y + shaped_input(node, 3, "B", {shape[1]}).unsqueeze(1);
  return {y.reshape(shape).astype(node.input().dtype())};
}

TensorList col2im(const NodeCall& node) {
  const Tensor& x = node.input();
  check_rank("input", x, 3);
  const Shape extents = node.integers_input(1);
  const std::int64_t pixels = checked_size("col2im", extents);
  if (extents.empty()) fail<ShapeError>("expected an image_shape with extents, got {}", extents);
  const SlidingWindows windows = windows_of(node, extents, node.integers_input(2));
  Shape counts;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) counts.push_back(windows.count(axis, extents[axis]));
  const std::int64_t taps = checked_size("col2im", windows.kernel);
  const std::int64_t blocks = checked_size("col2im", counts);
  if (x.size(1) % taps != 0 || x.size(2) != blocks)
    fail<ShapeError>("expected an input of shape [N, C * {}, {}], got {}", taps, blocks, x.shape());
  const Shape planes{x.size(0), x.size(1) / taps};
  if (x.size() == 0) return {zeros(joined(planes, extents), x.dtype())};

  // What falls in the padding goes to a spare pixel at the end.
  Tensor places = zeros({}, DType::int64);
  Tensor inside = ones({}, DType::boolean);
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Tensor positions = tap_positions(windows, counts, axis);
    places = places * extents[axis] + positions;
    inside = inside & (positions >= 0) & (positions < extents[axis]);
  }
  const Tensor sums = index_add(zeros(joined(planes, {pixels + 1}), x.dtype()), where(inside, places, pixels).flatten(),
                                x.reshape(joined(planes, {-1})), 2);
  return {sums.slice(2, 0, pixels).reshape(joined(planes, extents))};
}

constexpr std::array operators{
    Operator{"AffineGrid", affine_grid},
    Operator{"Col2Im", col2im},
    Operator{"DeformConv", deform_conv},
    Operator{"GridSample", grid_sample},
};

}  // namespace

OperatorTable sampling_operators() { return operators; }

}  // namespace tenslet::detail::onnx
