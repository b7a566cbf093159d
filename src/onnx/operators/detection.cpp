// The operators of object detectors.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "onnx/operators/windows.h"
#include "ops/detection.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"

namespace tenslet::detail::onnx {
namespace {

double spatial_scale(const NodeCall& node) {
  const double scale = node.real("spatial_scale", 1);
  if (!std::isfinite(scale)) fail<FormatError>("expected a finite spatial_scale, got {}", scale);
  return scale;
}

TensorList lower_non_max_suppression(const NodeCall& node) {
  const auto is_given = [&](std::size_t index) { return node.has_input(index) && node.input(index).size() != 0; };
  NonMaxSuppressionAttributes attributes{.centered = node.flag("center_point_box")};
  if (is_given(2)) attributes.most_boxes = node.input(2).item<std::int64_t>();
  if (is_given(3)) attributes.iou_threshold = node.input(3).item<float>();
  if (is_given(4)) attributes.score_threshold = node.input(4).item<float>();
  return {non_max_suppression(node.input(0), node.input(1), attributes)};
}

TensorList lower_roi_align(const NodeCall& node) {
  const RoiAlignAttributes attributes{
      .height = count_attribute(node, "output_height", 1),
      .width = count_attribute(node, "output_width", 1),
      .sampling_ratio = node.integer("sampling_ratio", 0),
      .spatial_scale = spatial_scale(node),
      .half_pixel =
          node.opset() >= 16 && node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0,
      .takes_maxima = node.choice("mode", {"avg", "max"}) == 1};
  if (attributes.sampling_ratio < 0)
    fail<FormatError>("expected a sampling_ratio that is not negative, got {}", attributes.sampling_ratio);
  return {roi_align(node.input(0), node.input(1), node.input(2), attributes)};
}

// MaxRoiPool reads its boxes, and pools each from a picture of shape [height, width, channels], one axis at a time.

/// Elements along an axis, in a row of equal length for each bin, and their weights.
struct Taps {
  std::int64_t bins = 1;
  std::vector<std::int64_t> elements = {};
  std::vector<double> weights = {};

  Tensor taken_from(const Tensor& x, std::int64_t axis) const { return take(x, tensor(elements, {bins, -1}), axis); }
};

/// The greatest weighted element of each bin. Weights are not negative, so the axes can be taken in turn.
Tensor maxima_of(const Tensor& picture, const Taps& rows, const Taps& columns) {
  const auto [first, last] = std::ranges::minmax(columns.elements);
  Taps shifted = columns;
  for (std::int64_t& element : shifted.elements) element -= first;
  const Tensor region = picture.slice(1, first, last + 1);
  const Tensor strips =
      max(rows.taken_from(region, 0) * tensor(rows.weights, {rows.bins, -1, 1, 1}).astype(picture.dtype()), 1);
  return max(shifted.taken_from(strips, 1) * tensor(columns.weights, {columns.bins, -1, 1}).astype(picture.dtype()), 2);
}

/// The whole elements in each bin from `first` to `last`, with the final one repeated to fill its row. An empty bin has
/// weights of 0.
Taps covering_taps(float first, float last, std::int64_t bins, std::int64_t extent) {
  const float step = std::max(last - first + 1, 1.0F) / static_cast<float>(bins);
  if (!std::isfinite(first + step)) fail<ArgumentError>("expected a region of finite size, got {} to {}", first, last);
  const auto clamped = [&](double position) {
    return static_cast<std::int64_t>(std::clamp(position, 0.0, static_cast<double>(extent)));
  };
  const std::int64_t widest = clamped(std::ceil(step) + 2);
  Taps taps{bins};
  taps.elements.reserve(static_cast<std::size_t>(checked_size("roi_pool", {bins, widest})));
  for (std::int64_t bin = 0; bin < bins; ++bin) {
    const std::int64_t begin = clamped(first + std::floor(static_cast<float>(bin) * step));
    const std::int64_t end = clamped(first + std::ceil(static_cast<float>(bin + 1) * step));
    for (std::int64_t tap = 0; tap < widest; ++tap) {
      taps.elements.push_back(std::max<std::int64_t>(std::min(begin + tap, end - 1), 0));
      taps.weights.push_back(begin < end ? 1 : 0);
    }
  }
  return taps;
}

TensorList max_roi_pool(const NodeCall& node) {
  if (!node.has("pooled_shape")) fail<FormatError>("expected the attribute \"pooled_shape\", which is missing");
  const Shape bins = bounded_integers(node, "pooled_shape", 2, 1);
  const Tensor x = computed_input(node);
  check_rank("X", x, 4);
  if (x.size(2) == 0 || x.size(3) == 0) fail<ShapeError>("expected pictures with pixels, got shape {}", x.shape());
  check_rank("rois", node.input(1), 2);
  const std::int64_t count = node.input(1).size(0);
  const std::vector<double> boxes = shaped_input(node, 1, "rois", {count, 5}).to_vector<double>();
  for (const double value : boxes) {
    if (!std::isfinite(value)) fail<ArgumentError>("expected finite rois, got {}", value);
  }
  const auto scaled = [scale = spatial_scale(node)](double value) {
    return std::round(static_cast<float>(value * scale));
  };
  const Shape shape{count, x.size(1), bins[0], bins[1]};
  checked_size("roi_pool", shape);
  if (count == 0) return {zeros(shape, node.input().dtype())};

  const Tensor pictures = x.permute({0, 2, 3, 1}).contiguous();
  TensorList pooled;
  for (std::size_t start = 0; start < boxes.size(); start += 5) {
    const double* const box = &boxes[start];
    if (box[0] < 0 || box[0] >= static_cast<double>(x.size(0)))
      fail<IndexError>("expected a batch index from 0 to {}, got {}", x.size(0) - 1, box[0]);
    pooled.push_back(maxima_of(pictures.select(0, static_cast<std::int64_t>(box[0])),
                               covering_taps(scaled(box[2]), scaled(box[4]), bins[0], x.size(2)),
                               covering_taps(scaled(box[1]), scaled(box[3]), bins[1], x.size(3))));
  }
  return {stack(pooled).permute({0, 3, 1, 2}).astype(node.input().dtype())};
}

constexpr std::array operators{
    Operator{"MaxRoiPool", max_roi_pool, true},
    Operator{"NonMaxSuppression", lower_non_max_suppression, true},
    Operator{"RoiAlign", lower_roi_align},
};

}  // namespace

OperatorTable detection_operators() { return operators; }

}  // namespace tenslet::detail::onnx
