#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

// The attributes of the ops behind ONNX's operators for object detection, for those who run or replace their kernels.

namespace tenslet {

/// For "non_max_suppression", whose inputs are boxes `[B, N, 4]` and floating scores `[B, C, N]`, both read as float32.
/// For each picture and class it takes the boxes by falling score, the earlier of equal ones first, and keeps each that
/// does not overlap one that it has kept. A score that is NaN is never taken.
///
/// Its outputs are int32: the numbers of the kept boxes, `[B, C, min(N, most_boxes)]` and padded with -1, and their
/// counts, `[B, C]`. No shape depends on the values, so the op needs no wait.
struct NonMaxSuppressionAttributes {
  std::int64_t most_boxes = 0;
  /// A box is suppressed if its intersection over union with a kept one is greater.
  float iou_threshold = 0;
  /// Only a greater score is taken.
  std::optional<float> score_threshold = std::nullopt;
  /// A box is its centre and its size, and not two opposite corners.
  bool centered = false;

  auto fields() const { return std::tie(most_boxes, iou_threshold, score_threshold, centered); }
};

/// For "roi_align", whose inputs are pictures `[N, C, H, W]`, regions `[R, 4]` as `x1, y1, x2, y2`, and the integer
/// index of each region's picture, `[R]`. It cuts each region into bins, and pools a grid of bilinear samples in each.
/// The output is `[R, C, height, width]`, channels-last. An optional fourth input, shaped as the first, holds the
/// pictures whose values choose the maxima, which makes the op linear in the first.
///
/// "roi_align_backward" is the adjoint of that form: its first input is the gradient of the result, and its output that
/// of the pictures. The regions get no gradient.
///
/// The kernels throw IndexError for an index out of range, and ArgumentError for a region that is not finite or has
/// more than 2^20 samples along a side.
struct RoiAlignAttributes {
  std::int64_t height = 1;
  std::int64_t width = 1;
  /// The samples along each side of a bin. With 0, it is the bin's size in pixels, rounded up.
  std::int64_t sampling_ratio = 0;
  /// From the regions' coordinates to pixels.
  double spatial_scale = 1;
  /// Coordinates move by half a pixel, and a region may be smaller than one.
  bool half_pixel = true;
  /// A bin gives the greatest product of a pixel and its bilinear weight, as in ONNX, and not the samples' mean.
  bool takes_maxima = false;

  auto fields() const { return std::tie(height, width, sampling_ratio, spatial_scale, half_pixel, takes_maxima); }
};

}  // namespace tenslet
