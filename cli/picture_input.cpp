#include "picture_input.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "media/picture.h"
#include "session.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/resampling.h"
#include "tenslet/unary.h"

namespace tenslet::cli {
namespace {

using detail::fail;

struct ImageLayout {
  bool has_batch = true;
  bool is_channels_last = false;
  std::int64_t channels = 3;
  std::optional<std::int64_t> height = std::nullopt;
  std::optional<std::int64_t> width = std::nullopt;
};

ImageLayout layout_of(const ModelValue& input) {
  if (!input.shape) return {};
  const std::vector<Dimension>& shape = *input.shape;
  if (shape.size() == 3 || shape.size() == 4) {
    const auto axes = std::span(shape).last(3);
    const auto counts_channels = [](const Dimension& axis) {
      return axis.extent == 1 || axis.extent == 3 || axis.extent == 4;
    };
    const bool has_batch = shape.size() == 4;
    if (counts_channels(axes[2]) && !counts_channels(axes[0]))
      return {has_batch, true, axes[2].extent.value_or(3), axes[0].extent, axes[1].extent};
    // Of three axes, a dynamic first one is more often a batch of grey pictures than a count of channels.
    if (!has_batch && !axes[0].extent) return {false, false, 1, axes[1].extent, axes[2].extent};
    if (counts_channels(axes[0]) || !axes[0].extent)
      return {has_batch, false, axes[0].extent.value_or(3), axes[1].extent, axes[2].extent};
  }
  fail<ShapeError>("a picture needs an input with 1, 3 or 4 channels, a height and a width, but the model has {}",
                   to_string(input));
}

Shape target_size(const Tensor& image, const ImageLayout& layout, const ImageOptions& options) {
  if (!options.resize.empty()) {
    const Shape size = parse_shape("--resize", options.resize);
    if (size.size() != 2 || size[0] == 0 || size[1] == 0)
      fail<UsageError>("--resize: expected HEIGHTxWIDTH, such as 224x224, got {}", options.resize);
    return size;
  }
  // If the model fixes one extent, the other keeps the picture's proportions.
  const auto height = static_cast<double>(image.size(2));
  const auto width = static_cast<double>(image.size(3));
  double factor = 1;
  if (layout.height) factor = static_cast<double>(*layout.height) / height;
  if (layout.width) factor = static_cast<double>(*layout.width) / width;
  const auto rounded = [&](double extent) {
    const std::int64_t multiples = std::llround(extent * factor / static_cast<double>(options.multiple_of));
    return std::max<std::int64_t>(multiples, 1) * options.multiple_of;
  };
  return {layout.height.value_or(rounded(height)), layout.width.value_or(rounded(width))};
}

/// The largest centre crop with the aspect ratio of `size`.
Tensor middle_of(Tensor image, const Shape& size) {
  const double factor = std::min(static_cast<double>(image.size(2)) / static_cast<double>(size[0]),
                                 static_cast<double>(image.size(3)) / static_cast<double>(size[1]));
  for (const std::int64_t axis : {2, 3}) {
    const auto wanted = static_cast<double>(size[static_cast<std::size_t>(axis - 2)]);
    const auto extent = std::clamp<std::int64_t>(std::llround(wanted * factor), 1, image.size(axis));
    const std::int64_t start = (image.size(axis) - extent) / 2;
    image = image.slice(axis, start, start + extent);
  }
  return image;
}

Tensor resized(const Tensor& image, const Shape& size) {
  const auto resize = [&](const Tensor& planes) {
    return nn::functional::interpolate(
        planes, {.size = nn::Extents{size[0], size[1]}, .mode = nn::Interpolation::bilinear, .antialias = true});
  };
  if (image.size(1) != 4) return resize(image);
  // Premultiply by alpha, or a transparent pixel's hidden colour would bleed into its neighbours.
  const Tensor alpha = image.slice(1, 3).astype(DType::float32);
  const Tensor new_alpha = resize(alpha);
  return concat({where(new_alpha > 0, resize(image.slice(1, 0, 3) * alpha) / new_alpha, 0), new_alpha}, 1);
}

Tensor per_channel(std::string_view option, const std::vector<double>& numbers, std::int64_t channels) {
  if (numbers.size() != 1 && std::ssize(numbers) != channels)
    fail<ArgumentError>("{}: expected one number, or one for each of {} channels, got {}", option, channels,
                        numbers.size());
  return tensor(numbers, {-1, 1, 1}).astype(DType::float32);
}

}  // namespace

Tensor picture_input(const std::string& path, const ModelValue& input, const ImageOptions& options) {
  if (std::ranges::count(options.deviation, 0) > 0) fail<UsageError>("--std: it cannot be 0");
  const ImageLayout layout = layout_of(input);
  const Picture picture = read_picture(path, {.channels = layout.channels, .background = options.background});
  Tensor image = picture.pixels.permute({2, 0, 1}).unsqueeze(0);
  if (options.bgr) {
    if (layout.channels != 3) fail<ArgumentError>("--bgr: expected an input with 3 channels, got {}", to_string(input));
    image = image.flip(1);
  }
  const Shape size = target_size(image, layout, options);
  if (options.crop) image = middle_of(image, size);
  if (size != Shape{image.size(2), image.size(3)}) image = resized(image, size);
  if (is_floating(input.dtype)) {
    image = image.astype(DType::float32) / options.divisor;
    if (!options.mean.empty()) image = image - per_channel("--mean", options.mean, layout.channels);
    if (!options.deviation.empty()) image = image / per_channel("--std", options.deviation, layout.channels);
  } else if (!can_cast(DType::uint8, input.dtype) || !options.mean.empty() || !options.deviation.empty()) {
    fail<DTypeError>(
        "a picture can be normalised only for a floating input, and otherwise has values up to 255, but the model has "
        "{}",
        to_string(input));
  } else if (is_floating(image.dtype())) {
    image = round(picture.has_16_bits && can_cast(DType::uint16, input.dtype) ? image * steps_in_a_level : image);
  }
  if (layout.is_channels_last) image = image.permute({0, 2, 3, 1});
  return (layout.has_batch ? image : image.select(0, 0)).astype(input.dtype);
}

}  // namespace tenslet::cli
