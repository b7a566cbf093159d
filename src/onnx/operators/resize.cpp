// Resize and Upsample. The usual cases are one "resample" op, and the others gather and weigh along each axis in turn.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "ops/nn/spatial.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::detail::onnx {
namespace {

enum class Mode : std::uint8_t { nearest, linear, cubic };

enum class CoordinateTransform : std::uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};

/// `by_scale` is the rule before opset 11: down when enlarging, and up when shrinking.
enum class Rounding : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil, by_scale };

struct ResizeMethod {
  Mode mode = Mode::nearest;
  CoordinateTransform coordinates = CoordinateTransform::asymmetric;
  Rounding rounding = Rounding::by_scale;
  double cubic_coefficient = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
  float extrapolation = 0;
};

struct Axis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  double scale = 1;

  /// The part that is cropped.
  double start = 0;
  double end = 1;

  bool is_kept() const { return input == output && scale == 1 && start == 0 && end == 1; }
};

using ResizedAxes = std::vector<Axis>;

/// Where an element of the result lies in the input, in the arithmetic of `Real`.
template <class Real>
Real position_of(std::int64_t index, const Axis& axis, CoordinateTransform coordinates) {
  constexpr Real half = 0.5;
  const auto x = static_cast<Real>(index);
  const auto scale = static_cast<Real>(axis.scale);
  const auto input = static_cast<Real>(axis.input);
  const auto output = static_cast<Real>(axis.output);
  switch (coordinates) {
    case CoordinateTransform::half_pixel: return (x + half) / scale - half;
    case CoordinateTransform::half_pixel_symmetric:
      return input / 2 * (1 - output / (scale * input)) + (x + half) / scale - half;
    case CoordinateTransform::pytorch_half_pixel: return axis.output > 1 ? (x + half) / scale - half : 0;
    case CoordinateTransform::align_corners: return axis.output > 1 ? x * (input - 1) / (output - 1) : 0;
    case CoordinateTransform::asymmetric: return x / scale;
    case CoordinateTransform::tf_half_pixel_for_nn: return (x + half) / scale;
    case CoordinateTransform::tf_crop_and_resize: break;
  }
  const auto start = static_cast<Real>(axis.start);
  const auto end = static_cast<Real>(axis.end);
  if (axis.output == 1) return half * (start + end) * (input - 1);
  return start * (input - 1) + x * (end - start) * (input - 1) / (output - 1);
}

/// The element that is nearest to a position, which may lie outside the input. Positions between two elements fall to
/// one side by rounding, so they are found in float32, as the runtimes that models are tested on find them.
double nearest_to(std::int64_t index, const Axis& axis, const ResizeMethod& method) {
  constexpr std::int64_t float_extent_limit = std::int64_t{1} << 21U;
  const double position = std::max(axis.input, axis.output) <= float_extent_limit
                              ? position_of<float>(index, axis, method.coordinates)
                              : position_of<double>(index, axis, method.coordinates);
  // A position this close to the middle is in it, but for rounding.
  constexpr double tie = 1e-6;
  switch (method.rounding) {
    case Rounding::prefer_floor: return std::ceil(position - 0.5 - tie);
    case Rounding::prefer_ceil: return std::floor(position + 0.5 + tie);
    case Rounding::floor: return std::floor(position);
    case Rounding::ceil: return std::ceil(position);
    case Rounding::by_scale: break;
  }
  return axis.scale < 1 ? std::ceil(position) : std::floor(position);
}

std::int64_t clamped(double element, const Axis& axis) {
  if (!(element > 0)) return 0;
  return element < static_cast<double>(axis.input - 1) ? static_cast<std::int64_t>(element) : axis.input - 1;
}

// The fast path.

/// The axis as "resample" takes it; nothing if that op cannot pick the same elements.
std::optional<ResampleAxis> resample_axis(const Axis& axis, const ResizeMethod& method) {
  ResampleAxis result{{axis.input, axis.output}};
  if (axis.is_kept()) return result;
  if (method.coordinates == CoordinateTransform::tf_crop_and_resize) return std::nullopt;
  result.origin = position_of<double>(0, axis, method.coordinates);
  result.step = position_of<double>(1, axis, method.coordinates) - result.origin;
  if (method.mode == Mode::linear) return method.antialias && axis.scale < 1 ? std::nullopt : std::optional(result);
  if (method.mode == Mode::cubic) {
    const bool is_plain = !method.antialias && !method.exclude_outside && method.cubic_coefficient == -0.75;
    return is_plain ? std::optional(result) : std::nullopt;
  }

  // The op rounds down, in float32. The origin moves so that every position lies well inside its element.
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  for (std::int64_t index = 0; index < axis.output; ++index) {
    const double offset = static_cast<double>(index) * result.step - nearest_to(index, axis, method);
    least = std::min(least, offset);
    most = std::max(most, offset);
  }
  result.origin = (1 - least - most) / 2;
  const double margin = (1 - (most - least)) / 2;
  return margin > static_cast<double>(axis.input + 2) * 0x1p-22 ? std::optional(result) : std::nullopt;
}

/// Nothing unless one op can do it. Any two axes that stay as they are serve as its batch and channels.
std::optional<Tensor> resampled(const Tensor& x, const ResizedAxes& axes, const ResizeMethod& method) {
  constexpr std::array filters{ResampleFilter::nearest, ResampleFilter::linear, ResampleFilter::cubic};
  ResampleAttributes attributes{.filter = filters[static_cast<std::size_t>(method.mode)]};
  Axes leading;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (leading.size() < 2 && axes[axis].is_kept()) {
      leading.push_back(static_cast<std::int64_t>(axis));
    } else if (const auto converted = resample_axis(axes[axis], method)) {
      attributes.axes.push_back(*converted);
    } else {
      return std::nullopt;
    }
  }
  if (leading.size() < 2 || attributes.axes.size() > 3 || is_complex(x.dtype())) return std::nullopt;
  const Axes front{0, 1};
  if (leading == front) return resample(x, std::move(attributes));
  return moveaxis(resample(moveaxis(x, leading, front), std::move(attributes)), front, leading);
}

// The general path.

double weight_at(double distance, const ResizeMethod& method) {
  if (method.mode == Mode::linear) return std::max(1 - distance, 0.0);
  const double a = method.cubic_coefficient;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/// `shape`, with an axis of extent 1 for each that follows `along` in `x`.
Shape aligned(Shape shape, const Tensor& x, std::int64_t along) {
  shape.resize(shape.size() + static_cast<std::size_t>(x.ndim() - 1 - along), 1);
  return shape;
}

Tensor nearest_along(const Tensor& x, std::int64_t along, const Axis& axis, const ResizeMethod& method) {
  std::vector<std::int64_t> elements(static_cast<std::size_t>(axis.output));
  for (std::int64_t index = 0; std::int64_t& element : elements)
    element = clamped(nearest_to(index++, axis, method), axis);
  return take(x, tensor(std::move(elements)), along);
}

Tensor weighed_along(const Tensor& x, std::int64_t along, const Axis& axis, const ResizeMethod& method) {
  const double narrowing = method.antialias ? std::min(axis.scale, 1.0) : 1;
  const auto radius = static_cast<std::int64_t>(std::ceil((method.mode == Mode::cubic ? 2 : 1) / narrowing));
  const Shape table{axis.output, 2 * radius};
  std::vector<std::int64_t> elements;
  std::vector<double> weights;
  elements.reserve(static_cast<std::size_t>(checked_size("resize", table)));
  weights.reserve(elements.capacity());
  for (std::int64_t index = 0; index < axis.output; ++index) {
    const auto position = position_of<double>(index, axis, method.coordinates);
    for (std::int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const double element = std::floor(position) + static_cast<double>(tap);
      elements.push_back(clamped(element, axis));
      const bool is_excluded = method.exclude_outside && static_cast<double>(elements.back()) != element;
      weights.push_back(is_excluded ? 0 : weight_at(std::abs(element - position) * narrowing, method));
    }
    const std::span<double> row = std::span(weights).last(static_cast<std::size_t>(2 * radius));
    const double total = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& weight : row) weight = total == 0 ? 0 : weight / total;
  }
  const Tensor factors = tensor(std::move(weights), aligned(table, x, along)).astype(x.dtype());
  return sum(take(x, tensor(std::move(elements), table), along) * factors, along + 1);
}

/// Fills the elements whose positions along an axis lie outside the input.
Tensor extrapolated(const Tensor& y, std::int64_t along, const Axis& axis, const ResizeMethod& method) {
  std::vector<bool> outside(static_cast<std::size_t>(axis.output));
  for (std::int64_t index = 0; auto&& element : outside) {
    const auto position = position_of<float>(index++, axis, method.coordinates);
    element = position < 0 || position > static_cast<float>(axis.input - 1);
  }
  const Tensor value = full({}, method.extrapolation).astype(y.dtype());
  return where(tensor(std::move(outside), aligned({axis.output}, y, along)), value, y);
}

Tensor gathered(const Tensor& x, const ResizedAxes& axes, const ResizeMethod& method) {
  const bool is_nearest = method.mode == Mode::nearest;
  Tensor y = is_nearest ? x : x.astype(computed_dtype(x.dtype()));
  for (std::int64_t along = 0; along < x.ndim(); ++along) {
    const Axis& axis = axes[static_cast<std::size_t>(along)];
    if (axis.is_kept()) continue;
    y = is_nearest ? nearest_along(y, along, axis, method) : weighed_along(y, along, axis, method);
    if (method.coordinates == CoordinateTransform::tf_crop_and_resize) y = extrapolated(y, along, axis, method);
  }
  return y.astype(x.dtype());
}

Tensor resized(const Tensor& x, const ResizedAxes& axes, const ResizeMethod& method) {
  if (std::ranges::all_of(axes, &Axis::is_kept)) return x;
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.output);
  if (checked_size("resize", shape) == 0) return zeros(shape, x.dtype());
  if (x.size() == 0) fail<ShapeError>("expected elements to resize to shape {}, got shape {}", shape, x.shape());
  // Each position along an axis is worked out first, which for a result that cannot fit would take minutes.
  if (std::ranges::max(shape) > 1 << 20) empty(shape, x.dtype());
  if (method.mode != Mode::nearest && !is_inexact(x.dtype()))
    return round(resized(x.astype(itemsize(x.dtype()) > 2 ? DType::float64 : DType::float32), axes, method))
        .astype(x.dtype());
  const std::optional<Tensor> y = resampled(x, axes, method);
  return y ? *y : gathered(x, axes, method);
}

// The node's extents.

/// The axes of an input, and the ones that the node's lists are about.
class ResizePlan {
 public:
  explicit ResizePlan(const NodeCall& node) {
    const Shape& shape = node.input().shape();
    for (const std::int64_t extent : shape) axes_.push_back({extent, extent});
    if (const Axes listed = node.integers("axes", Axes{}); !listed.empty()) {
      axis_mask("resize", listed, shape.size());
      for (const std::int64_t axis : listed) listed_.push_back(normalize_axis("resize", axis, shape.size()));
    } else {
      listed_.resize(shape.size());
      std::iota(listed_.begin(), listed_.end(), std::size_t{0});
    }
  }

  const ResizedAxes& axes() const { return axes_; }

  void scale(std::span<const float> scales) {
    check_count("scales", scales.size(), listed_.size());
    for (std::size_t index = 0; index < scales.size(); ++index) {
      if (!(scales[index] > 0)) fail<ArgumentError>("expected scales above 0, got {}", scales[index]);
      if (scales[index] == 1) continue;
      Axis& axis = axes_[listed_[index]];
      // The product is in float32, as in ONNX's shape inference, so that 10 times 0.7 is 7.
      set_output(axis, std::floor(static_cast<float>(axis.input) * scales[index]), scales[index]);
    }
  }

  void fit(const Shape& sizes, const NodeCall& node) {
    check_count("sizes", sizes.size(), listed_.size());
    std::vector<double> scales;
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      Axis& axis = axes_[listed_[index]];
      const auto size = static_cast<double>(sizes[index]);
      if (sizes[index] != axis.input)
        set_output(axis, size, axis.input == 0 ? 1 : size / static_cast<double>(axis.input));
      scales.push_back(axis.scale);
    }
    const std::size_t policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == 0) return;
    const double common = policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales);
    for (const std::size_t axis : listed_)
      set_output(axes_[axis], std::round(common * static_cast<double>(axes_[axis].input)), common);
  }

  void crop(const std::vector<double>& region) {
    check_count("roi", region.size(), 2 * listed_.size());
    for (const double bound : region) {
      if (!std::isfinite(bound)) fail<ArgumentError>("expected a finite roi, got {}", bound);
    }
    for (std::size_t index = 0; index < listed_.size(); ++index) {
      axes_[listed_[index]].start = region[index];
      axes_[listed_[index]].end = region[index + listed_.size()];
    }
  }

 private:
  static void check_count(std::string_view name, std::size_t count, std::size_t expected) {
    if (count != expected) fail<ShapeError>("expected {} to have {} values, got {}", name, expected, count);
  }

  static void set_output(Axis& axis, double extent, double scale) {
    if (!(extent >= 0 && extent <= INT32_MAX))
      fail<ShapeError>("expected to resize an extent of {} to one from 0 to {}, got {}", axis.input, INT32_MAX, extent);
    axis.output = static_cast<std::int64_t>(extent);

    axis.scale = scale;
  }

  ResizedAxes axes_;
  std::vector<std::size_t> listed_;
};

/// Upsample, and Resize before opset 11.
TensorList upsample(const NodeCall& node) {
  ResizePlan plan(node);
  if (node.opset() < 9) {
    plan.scale(node.reals("scales"));
  } else {
    plan.scale(node.input(1).to_vector<float>());
  }
  const Mode mode = node.choice("mode", {"nearest", "linear", "bilinear"}) == 0 ? Mode::nearest : Mode::linear;
  return {resized(node.input(), plan.axes(), {mode})};
}

ResizeMethod method_of(const NodeCall& node) {
  return {
      static_cast<Mode>(node.choice("mode", {"nearest", "linear", "cubic"})),
      static_cast<CoordinateTransform>(
          node.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                       "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
      static_cast<Rounding>(node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      node.real("cubic_coeff_a", -0.75F),
      node.flag("antialias"),
      node.flag("exclude_outside"),
      node.real("extrapolation_value", 0)};
}

TensorList resize(const NodeCall& node) {
  if (node.opset() < 11) return upsample(node);
  // Before opset 13 these inputs cannot be left out, so an empty one stands for none.
  const auto is_given = [&](std::size_t index) { return node.has_input(index) && node.input(index).size() != 0; };
  if (is_given(2) == is_given(3))
    fail<FormatError>("expected one of scales and sizes, got {}", is_given(2) ? "both" : "neither");
  const ResizeMethod method = method_of(node);
  ResizePlan plan(node);
  if (is_given(2)) {
    plan.scale(node.input(2).to_vector<float>());
  } else {
    plan.fit(node.integers_input(3), node);
  }
  if (method.coordinates == CoordinateTransform::tf_crop_and_resize && is_given(1))
    plan.crop(node.input(1).to_vector<double>());
  return {resized(node.input(), plan.axes(), method)};
}

constexpr std::array operators{
    Operator{"Resize", resize},
    Operator{"Upsample", upsample},
};

}  // namespace

OperatorTable resize_operators() { return operators; }

}  // namespace tenslet::detail::onnx
