// Pooling and interpolation. Each takes its standard operator where runtimes agree on what that computes, and is
// otherwise spelled out one axis at a time.

#include <algorithm>
#include <cmath>
#include <optional>

#include "onnx/export/translation.h"
#include "ops/nn/spatial.h"
#include "tenslet/creation.h"
#include "tenslet/nn/spatial_attributes.h"

namespace tenslet::detail::exporting {
namespace {

/// How far the last window, which `ceil_mode` may have added, reaches past the padding.
std::int64_t overhang(const PoolAxis& axis) {
  const std::int64_t end = (axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
  return std::max<std::int64_t>(end - axis.padding_before - axis.input - axis.padding_after, 0);
}

/// The attributes of a pooling node, with the overhang as padding; nothing if the windows are not of its kind.
std::optional<NodeAttributes> window_attributes(std::vector<PoolAxis> axes, bool counts_padding) {
  Shape sizes;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  for (PoolAxis& axis : axes) {
    if (axis.size == 0) {
      if (axis.input % axis.output != 0) return std::nullopt;
      axis.size = axis.stride = axis.input / axis.output;
    }
    sizes.push_back(axis.size);
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    before.push_back(axis.padding_before);
    after.push_back(axis.padding_after + overhang(axis));
    const std::int64_t room = before.back() + axis.input + after.back() - (axis.size - 1) * axis.dilation - 1;
    if (room / axis.stride + 1 != axis.output || std::max(before.back(), after.back()) >= axis.size)
      return std::nullopt;
    if (counts_padding && overhang(axis) > 0) return std::nullopt;
  }
  for (const std::int64_t width : after) before.push_back(width);
  NodeAttributes attributes{{"kernel_shape", sizes}, {"strides", strides}, {"pads", before}};
  if (std::ranges::max(dilations) > 1) attributes.push_back({"dilations", dilations});
  if (counts_padding) attributes.push_back({"count_include_pad", std::int64_t{1}});
  return attributes;
}

/// A row for each window, of the positions that it covers. A short row repeats its last.
Tensor window_positions(const Site& site, const PoolAxis& axis) {
  const bool adapts = axis.size == 0;
  const std::int64_t width = adapts ? (axis.input + axis.output - 1) / axis.output + 1 : axis.size;
  std::vector<std::int64_t> positions;
  for (std::int64_t window = 0; window < axis.output; ++window) {
    std::int64_t position = adapts ? window * axis.input / axis.output : window * axis.stride - axis.padding_before;
    const std::int64_t end = adapts ? ((window + 1) * axis.input + axis.output - 1) / axis.output
                                    : std::min(position + axis.size * axis.dilation, axis.input);
    while (position < 0) position += axis.dilation;
    if (position >= end) site.refuse("with a window that is all padding");
    for (std::int64_t tap = 0; tap < width; ++tap) {
      positions.push_back(position);
      if (position + axis.dilation < end) position += axis.dilation;
    }
  }
  return tensor(std::move(positions), {axis.output, width});
}

Term max_pool(Builder& out, const Site& site) {
  if (site.output_count() > 1) site.refuse("with indices");
  const std::vector<PoolAxis>& axes = site.attributes<MaxPoolAttributes>().axes;
  Term x = site.operand();
  if (auto attributes = window_attributes(axes, false); attributes && is_floating(x.dtype))
    return out.emit("MaxPool", {x}, std::move(*attributes));
  std::int64_t position = 2;
  for (const PoolAxis& axis : axes) {
    x = out.reduce("ReduceMax", out.gather(x, window_positions(site, axis), position), {position + 1}, false);
    ++position;
  }
  return x;
}

/// Applies one axis's filter to each row of a matrix.
Tensor filtered(const Tensor& rows, const ResampleAxis& axis, ResampleFilter filter) {
  return resample(rows.unsqueeze(0), {{axis}, filter}).squeeze(0);
}

Term nearest(Builder& out, const Site& site) {
  std::vector<float> scales{1, 1};
  TensorList sources;
  bool only_repeats = true;
  for (const ResampleAxis& axis : site.attributes<ResampleAttributes>().axes) {
    sources.push_back(filtered(arange(axis.windows.input).unsqueeze(0), axis, ResampleFilter::nearest).squeeze(0));
    const std::int64_t ratio = axis.windows.output / axis.windows.input;
    std::int64_t position = 0;
    for (const std::int64_t source : sources.back().to_vector<std::int64_t>())
      only_repeats = only_repeats && axis.windows.output % axis.windows.input == 0 && source == position++ / ratio;
    scales.push_back(static_cast<float>(ratio));
  }
  if (only_repeats && is_floating(site.dtype())) {
    return out.emit("Resize", {site.operand(), {}, out.constant(tensor(std::move(scales)))},
                    {{"mode", std::string("nearest")},
                     {"coordinate_transformation_mode", std::string("asymmetric")},
                     {"nearest_mode", std::string("floor")}});
  }
  Term x = site.input();
  std::int64_t position = 2;
  for (const Tensor& indices : sources) x = out.gather(x, indices, position++);
  return x;
}

/// Resize's name for where the samples lie; empty if it has none.
std::string placement_of(const ResampleAxis& axis) {
  const auto input = static_cast<double>(axis.windows.input);
  const auto output = static_cast<double>(axis.windows.output);
  if (axis.shift == 0.5 && axis.origin == -0.5 && axis.step == input / output) return "half_pixel";
  if (axis.shift == 0 && axis.origin == 0 && output > 1 && axis.step == (input - 1) / (output - 1))
    return "align_corners";
  return {};
}

std::optional<Term> as_resize(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<ResampleAttributes>();
  const bool is_cubic = attributes.filter == ResampleFilter::cubic;
  if (attributes.filter != ResampleFilter::linear && !(is_cubic && attributes.axes.size() == 2)) return std::nullopt;
  const std::string placement = placement_of(attributes.axes[0]);
  const auto differs = [&](const ResampleAxis& axis) { return placement_of(axis) != placement; };
  if (placement.empty() || std::ranges::any_of(attributes.axes, differs)) return std::nullopt;
  return out.emit(
      "Resize", {site.operand(), {}, {}, out.integers(site.output().shape)},
      {{"mode", std::string(is_cubic ? "cubic" : "linear")}, {"coordinate_transformation_mode", placement}});
}

std::optional<Term> as_average_pool(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<ResampleAttributes>();
  if (attributes.filter != ResampleFilter::mean && attributes.filter != ResampleFilter::padded_mean)
    return std::nullopt;
  std::vector<PoolAxis> axes;
  bool counts_padding = false;
  for (const ResampleAxis& axis : attributes.axes) {
    axes.push_back(axis.windows);
    counts_padding |= attributes.filter == ResampleFilter::padded_mean &&
                      axis.windows.padding_before + axis.windows.padding_after > 0;
  }
  auto settings = window_attributes(std::move(axes), counts_padding);
  if (!settings) return std::nullopt;
  return out.emit("AveragePool", {site.operand()}, std::move(*settings));
}

/// Each result is a weighted sum of a few neighbours, whose weights are what the filter makes of an identity matrix.
Term weighted_sums(Builder& out, const Term& x, const ResampleAxis& axis, ResampleFilter filter, std::int64_t position,
                   std::int64_t rank) {
  const std::int64_t input = axis.windows.input;
  const std::int64_t output = axis.windows.output;
  const auto matrix = filtered(eye(input, {.dtype = DType::float64}), axis, filter).t().to_vector<double>();
  std::vector<std::vector<std::int64_t>> taps(static_cast<std::size_t>(output));
  std::size_t width = 1;
  for (std::int64_t entry = 0; entry < std::ssize(matrix); ++entry) {
    if (matrix[static_cast<std::size_t>(entry)] == 0) continue;
    auto& row = taps[static_cast<std::size_t>(entry / input)];
    row.push_back(entry);
    width = std::max(width, row.size());
  }
  std::vector<std::int64_t> indices;
  std::vector<double> weights;
  for (const auto& row : taps) {
    for (std::size_t tap = 0; tap < width; ++tap) {
      indices.push_back(row.empty() ? 0 : row[std::min(tap, row.size() - 1)] % input);
      weights.push_back(tap < row.size() ? matrix[static_cast<std::size_t>(row[tap])] : 0);
    }
  }
  Shape shape{output, static_cast<std::int64_t>(width)};
  const Term neighbours = out.gather(x, tensor(std::move(indices), shape), position);
  shape.resize(static_cast<std::size_t>(rank - position + 1), 1);
  const Term factors = out.constant(tensor(std::move(weights), shape).astype(x.dtype));
  return out.reduce("ReduceSum", out.emit("Mul", {neighbours, factors}), {position + 1}, false);
}

Term unscaled_resample(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<ResampleAttributes>();
  if (attributes.transposed) site.refuse("in its transposed form");
  if (attributes.filter == ResampleFilter::nearest) return nearest(out, site);
  if (const auto resized = as_resize(out, site)) return *resized;
  if (const auto pooled = as_average_pool(out, site)) return *pooled;
  Term x = site.operand();
  std::int64_t position = 2;
  for (const ResampleAxis& axis : attributes.axes)
    x = weighted_sums(out, x, axis, attributes.filter, position++, site.rank());
  return x;
}

Term grid_sample(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<GridSampleAttributes>();
  if (site.rank() != 4) site.refuse("of a volume");
  if (attributes.transposed || std::ranges::max(attributes.derivatives) > 0) site.refuse("as a gradient");
  std::string mode = attributes.mode == nn::Interpolation::nearest ? "nearest" : "bilinear";
  if (attributes.mode == nn::Interpolation::bicubic) mode = "bicubic";
  std::string padding = attributes.padding_mode == nn::GridPadding::zeros ? "zeros" : "border";
  if (attributes.padding_mode == nn::GridPadding::reflection) padding = "reflection";
  return out.emit(
      "GridSample", {site.operand(0), site.operand(1)},
      {{"mode", mode}, {"padding_mode", padding}, {"align_corners", std::int64_t{attributes.align_corners}}});
}

}  // namespace

void add_resampling_translators(Translators& translators) {
  translators["max_pool"] = max_pool;
  translators["grid_sample"] = grid_sample;
  translators["resample"] = [](Builder& out, const Site& site) {
    const Term result = unscaled_resample(out, site);
    const double scale = site.attributes<ResampleAttributes>().scale;
    return scale == 1 ? result : out.with_number("Mul", result, scale);
  };
}

}  // namespace tenslet::detail::exporting
