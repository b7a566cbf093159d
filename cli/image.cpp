#include "image.h"

#include <stb_image.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "io/quoting.h"
#include "io/source.h"
#include "session.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/nn/resampling.h"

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

/// The pixels as uint8, of shape (1, channels, height, width).
Tensor decode(const std::string& path, std::int64_t channels) {
  const detail::Source source("image", path, false);
  if (source.size() > std::numeric_limits<int>::max()) fail<FormatError>("{}: it is over 2 GiB", source.origin());
  const std::string bytes = source.read_text(0, source.size());
  int width = 0;
  int height = 0;
  const std::shared_ptr<stbi_uc> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()), static_cast<int>(bytes.size()), &width,
                            &height, nullptr, static_cast<int>(channels)),
      stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    fail<FormatError>("{}: it cannot be decoded, and may be cut off: {}", source.origin(),
                      reason != nullptr ? reason : "no reason given");
  }
  return borrow(pixels.get(), {1, height, width, channels}, {.owner = pixels}).permute({0, 3, 1, 2});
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

/// The largest part from the middle that has the proportions of `size`.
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

Tensor per_channel(std::string_view option, const std::vector<double>& numbers, std::int64_t channels) {
  if (numbers.size() != 1 && std::ssize(numbers) != channels)
    fail<ArgumentError>("{}: expected one number, or one for each of {} channels, got {}", option, channels,
                        numbers.size());
  return tensor(numbers, {-1, 1, 1}).astype(DType::float32);
}

}  // namespace

bool is_image(const std::string& path) {
  const detail::Source source("load", path, false);
  const std::string start = source.read_text(0, std::min<std::int64_t>(source.size(), 12));
  if (start.starts_with("GIF8") || (start.starts_with("RIFF") && start.ends_with("WEBP")) ||
      detail::lower_case(path).ends_with(".bmp") || detail::lower_case(path).ends_with(".tiff"))
    fail<FormatError>("{}: expected a picture to be PNG or JPEG", source.origin());
  return start.starts_with("\x89PNG") || start.starts_with("\xFF\xD8\xFF");
}

Tensor read_image(const std::string& path, const ModelValue& input, const ImageOptions& options) {
  if (std::ranges::count(options.deviation, 0) > 0) fail<UsageError>("--std: it cannot be 0");
  const ImageLayout layout = layout_of(input);
  Tensor image = decode(path, layout.channels);
  if (options.bgr) {
    if (layout.channels != 3) fail<ArgumentError>("--bgr: expected an input with 3 channels, got {}", to_string(input));
    image = image.flip(1);
  }
  const Shape size = target_size(image, layout, options);
  if (options.crop) image = middle_of(image, size);
  if (size != Shape{image.size(2), image.size(3)}) {
    image = nn::functional::interpolate(
        image, {.size = nn::Extents{size[0], size[1]}, .mode = nn::Interpolation::bilinear, .antialias = true});
  }
  if (is_floating(input.dtype)) {
    image = image.astype(DType::float32) / options.divisor;
    if (!options.mean.empty()) image = image - per_channel("--mean", options.mean, layout.channels);
    if (!options.deviation.empty()) image = image / per_channel("--std", options.deviation, layout.channels);
  } else if (!can_cast(DType::uint8, input.dtype) || !options.mean.empty() || !options.deviation.empty()) {
    fail<DTypeError>(
        "a picture can be normalised only for a floating input, and otherwise has values up to 255, but the model has "
        "{}",
        to_string(input));
  }
  if (layout.is_channels_last) image = image.permute({0, 2, 3, 1});
  return (layout.has_batch ? image : image.select(0, 0)).astype(input.dtype);
}

}  // namespace tenslet::cli
