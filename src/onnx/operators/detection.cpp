// The operators of object detectors. They read their boxes, which decide the ops that they run.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "onnx/operators/windows.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/matmul.h"
#include "tenslet/reduction.h"

namespace tenslet::detail::onnx {
namespace {

// NonMaxSuppression.

/// A box's side along one axis.
struct Side {
  float low = 0;
  float high = 0;

  float length() const { return high - low; }
  float shared_with(const Side& other) const { return std::min(high, other.high) - std::max(low, other.low); }
};

using Box = std::array<Side, 2>;

std::vector<Box> boxes_of(const Tensor& coordinates, bool are_centred) {
  const std::vector<float> values = coordinates.to_vector<float>();
  std::vector<Box> boxes(values.size() / 4);
  for (std::size_t index = 0; index < boxes.size(); ++index) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const float first = values[4 * index + axis];
      const float second = values[4 * index + axis + 2];
      boxes[index][axis] = are_centred ? Side{first - second / 2, first + second / 2}
                                       : Side{std::min(first, second), std::max(first, second)};
    }
  }
  return boxes;
}

float intersection_over_union(const Box& first, const Box& second) {
  const float height = first[0].shared_with(second[0]);
  const float width = first[1].shared_with(second[1]);
  if (height <= 0 || width <= 0) return 0;
  const float shared = height * width;
  return shared / (first[0].length() * first[1].length() + second[0].length() * second[1].length() - shared);
}

struct Suppression {
  std::int64_t most_boxes = 0;
  float most_overlap = 0;
  std::optional<float> score_threshold = std::nullopt;

  /// The boxes of one class that are kept, best first. Of equal scores the earlier wins, and NaN is no score.
  std::vector<std::size_t> survivors(std::span<const Box> boxes, std::span<const float> scores) const {
    std::vector<std::size_t> candidates;
    for (std::size_t index = 0; index < scores.size(); ++index) {
      if (score_threshold ? scores[index] > *score_threshold : !std::isnan(scores[index])) candidates.push_back(index);
    }
    // Few candidates are usually looked at, so they are not all sorted.
    const auto is_worse = [&](std::size_t left, std::size_t right) {
      return scores[left] != scores[right] ? scores[left] < scores[right] : left > right;
    };
    std::ranges::make_heap(candidates, is_worse);
    std::vector<std::size_t> kept;
    for (; !candidates.empty() && std::ssize(kept) < most_boxes; candidates.pop_back()) {
      std::ranges::pop_heap(candidates, is_worse);
      const Box& box = boxes[candidates.back()];
      const auto covers = [&](std::size_t other) { return intersection_over_union(box, boxes[other]) > most_overlap; };
      if (std::ranges::none_of(kept, covers)) kept.push_back(candidates.back());
    }
    return kept;
  }
};

TensorList non_max_suppression(const NodeCall& node) {
  const Tensor& scores = floating_input(node, 1);
  check_rank("scores", scores, 3);
  const std::vector<Box> boxes =
      boxes_of(shaped_input(node, 0, "boxes", {scores.size(0), scores.size(2), 4}), node.flag("center_point_box"));
  const auto is_given = [&](std::size_t index) { return node.has_input(index) && node.input(index).size() != 0; };
  Suppression suppression;
  if (is_given(2)) suppression.most_boxes = node.input(2).item<std::int64_t>();
  if (is_given(3)) suppression.most_overlap = node.input(3).item<float>();
  if (is_given(4)) suppression.score_threshold = node.input(4).item<float>();
  if (!(suppression.most_overlap >= 0 && suppression.most_overlap <= 1))
    fail<ArgumentError>("expected an iou_threshold from 0 to 1, got {}", suppression.most_overlap);

  const std::vector<float> values = scores.to_vector<float>();
  const auto classes = static_cast<std::size_t>(scores.size(1));
  const auto count = static_cast<std::size_t>(scores.size(2));
  std::vector<std::int64_t> selected;
  for (std::size_t row = 0; row * count < values.size(); ++row) {
    const std::size_t picture = row / classes;
    for (const std::size_t box : suppression.survivors(std::span(boxes).subspan(picture * count, count),
                                                       std::span(values).subspan(row * count, count))) {
      for (const std::size_t index : {picture, row % classes, box})
        selected.push_back(static_cast<std::int64_t>(index));
    }
  }
  if (selected.empty()) return {zeros({0, 3}, DType::int64)};
  return {tensor(std::move(selected), {-1, 3})};
}

// Pooling over regions. Each is pooled from a picture of shape [height, width, channels], along one axis at a time.

/// Elements along an axis, in a row of equal length for each bin, and their weights.
struct Taps {
  std::int64_t bins = 1;
  std::vector<std::int64_t> elements = {};
  std::vector<double> weights = {};

  Tensor taken_from(const Tensor& x, std::int64_t axis) const { return take(x, tensor(elements, {bins, -1}), axis); }
};

/// A region's samples along an axis: `count` in each bin, of two elements each.
Taps bilinear_taps(double start, double length, std::int64_t bins, std::int64_t count, std::int64_t extent) {
  // Far more than any picture has pixels along a side; it bounds the work for a box of absurd size.
  constexpr double most_samples = 1 << 20;
  const double step = length / static_cast<double>(bins);
  const double per_bin = count > 0 ? static_cast<double>(count) : std::max(std::ceil(step), 0.0);
  const double samples = per_bin * static_cast<double>(bins);
  if (samples > most_samples)
    fail<ArgumentError>("expected at most {} samples along a side of a region, got {}", most_samples, samples);
  Taps taps{bins};
  const auto last = static_cast<double>(extent - 1);
  for (std::int64_t sample = 0; sample < static_cast<std::int64_t>(samples); ++sample) {
    const double position = start + (static_cast<double>(sample) + 0.5) * step / per_bin;
    const bool is_outside = position < -1 || position > last + 1;
    const double inside = std::clamp(position, 0.0, last);
    const double fraction = inside - std::floor(inside);
    const auto low = static_cast<std::int64_t>(inside);
    taps.elements.insert(taps.elements.end(), {low, std::min(low + 1, extent - 1)});
    taps.weights.insert(taps.weights.end(), {is_outside ? 0 : 1 - fraction, is_outside ? 0 : fraction});
  }
  return taps;
}

/// The elements that some taps reach, and the matrix that takes those to the mean of each bin.
struct Averaging {
  Slice reached;
  Tensor matrix;
};

Averaging averaging_of(const Taps& taps, DType dtype) {
  const auto [first, last] = std::ranges::minmax(taps.elements);
  const std::int64_t width = last + 1 - first;
  const std::int64_t per_bin = std::ssize(taps.elements) / taps.bins;
  std::vector<double> matrix(static_cast<std::size_t>(checked_size("roi_align", {taps.bins, width})));
  for (std::size_t tap = 0; tap < taps.elements.size(); ++tap) {
    const std::int64_t place = static_cast<std::int64_t>(tap) / per_bin * width + taps.elements[tap] - first;
    matrix[static_cast<std::size_t>(place)] += taps.weights[tap] * 2 / static_cast<double>(per_bin);
  }
  return {{first, last + 1}, tensor(std::move(matrix), {taps.bins, width}).astype(dtype)};
}

Tensor means_of(const Tensor& picture, const Taps& rows, const Taps& columns) {
  const Averaging down = averaging_of(rows, picture.dtype());
  const Averaging across = averaging_of(columns, picture.dtype());
  const Tensor region = picture.index({down.reached, across.reached});
  const Tensor strips = matmul(down.matrix, region.flatten(1)).reshape({rows.bins, region.size(1), region.size(2)});
  return matmul(across.matrix, strips);
}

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

/// The pictures of a node, and the bins of its regions as they are pooled.
class Regions {
 public:
  Regions(const NodeCall& node, std::int64_t columns, std::int64_t height, std::int64_t width)
      : dtype_(node.input().dtype()) {
    const Tensor x = computed_input(node);
    check_rank("X", x, 4);
    if (x.size(2) == 0 || x.size(3) == 0) fail<ShapeError>("expected pictures with pixels, got shape {}", x.shape());
    check_rank("rois", node.input(1), 2);
    coordinates_ = shaped_input(node, 1, "rois", {node.input(1).size(0), columns}).to_vector<double>();
    for (const double value : coordinates_) {
      if (!std::isfinite(value)) fail<ArgumentError>("expected finite rois, got {}", value);
    }
    scale_ = node.real("spatial_scale", 1);
    if (!std::isfinite(scale_)) fail<FormatError>("expected a finite spatial_scale, got {}", scale_);
    pictures_ = x.permute({0, 2, 3, 1}).contiguous();
    bins_ = {height, width, x.size(1)};
    checked_size("roi_pool", {node.input(1).size(0), height, width, x.size(1)});
  }

  const std::vector<double>& coordinates() const { return coordinates_; }
  double scale() const { return scale_; }

  Tensor picture(double index) const {
    if (index < 0 || index >= static_cast<double>(pictures_.size(0)))
      fail<IndexError>("expected a batch index from 0 to {}, got {}", pictures_.size(0) - 1, index);
    return pictures_.select(0, static_cast<std::int64_t>(index));
  }

  void add(Tensor bins) { pooled_.push_back(std::move(bins)); }
  void add_empty() { add(zeros(bins_, pictures_.dtype())); }

  Tensor result() const {
    if (pooled_.empty()) return zeros({0, bins_[2], bins_[0], bins_[1]}, dtype_);
    return stack(pooled_).permute({0, 3, 1, 2}).astype(dtype_);
  }

 private:
  DType dtype_;
  Tensor pictures_;
  std::vector<double> coordinates_;
  double scale_ = 1;
  Shape bins_;
  TensorList pooled_;
};

TensorList roi_align(const NodeCall& node) {
  const std::int64_t height = count_attribute(node, "output_height", 1);
  const std::int64_t width = count_attribute(node, "output_width", 1);
  const bool takes_maxima = node.choice("mode", {"avg", "max"}) == 1;
  const bool is_shifted =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const std::int64_t count = node.integer("sampling_ratio", 0);
  if (count < 0) fail<FormatError>("expected a sampling_ratio that is not negative, got {}", count);
  Regions regions(node, 4, height, width);
  shaped_input(node, 2, "batch_indices", {node.input(1).size(0)});

  const auto taps_of = [&](double from, double to, std::int64_t bins, std::int64_t extent) {
    // The length decides the number of samples, so it is found in float32, as the boxes were.
    const auto scaled = [&](double value) {
      return static_cast<float>(value * regions.scale()) - (is_shifted ? 0.5F : 0);
    };
    const double length = scaled(to) - scaled(from);
    if (!std::isfinite(length)) fail<ArgumentError>("expected a region of finite size, got {} to {}", from, to);
    return bilinear_taps(scaled(from), is_shifted ? length : std::max(length, 1.0), bins, count, extent);
  };
  const double* box = regions.coordinates().data();
  for (const std::int64_t index : node.integers_input(2)) {
    const Tensor picture = regions.picture(static_cast<double>(index));
    const Taps rows = taps_of(box[1], box[3], height, picture.size(0));
    const Taps columns = taps_of(box[0], box[2], width, picture.size(1));
    if (rows.elements.empty() || columns.elements.empty()) {
      regions.add_empty();
    } else {
      regions.add(takes_maxima ? maxima_of(picture, rows, columns) : means_of(picture, rows, columns));
    }
    box += 4;
  }
  return {regions.result()};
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
  Regions regions(node, 5, bins[0], bins[1]);
  const auto scaled = [&](double value) { return std::round(static_cast<float>(value * regions.scale())); };
  for (std::size_t start = 0; start < regions.coordinates().size(); start += 5) {
    const double* const box = &regions.coordinates()[start];
    const Tensor picture = regions.picture(box[0]);
    regions.add(maxima_of(picture, covering_taps(scaled(box[2]), scaled(box[4]), bins[0], picture.size(0)),
                          covering_taps(scaled(box[1]), scaled(box[3]), bins[1], picture.size(1))));
  }
  return {regions.result()};
}

constexpr std::array operators{
    Operator{"MaxRoiPool", max_roi_pool, true},
    Operator{"NonMaxSuppression", non_max_suppression, true},
    Operator{"RoiAlign", roi_align, true},
};

}  // namespace

OperatorTable detection_operators() { return operators; }

}  // namespace tenslet::detail::onnx
