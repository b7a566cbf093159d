#include "media/picture.h"

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "codecs/codecs.h"
#include "media/media_format.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/error.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"

namespace tenslet::cli {
namespace {

StoredPicture decode(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw IoError(path + ": cannot open it: " + std::generic_category().message(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  const MediaFormat unknown{.description = bytes.view().empty() ? "empty" : "of an unknown format"};
  expect_readable(path, media_format(bytes.view()).value_or(unknown), MediaFormat::Kind::picture);
  try {
    return codecs().decode_picture(bytes.view());
  } catch (const DecodeError& error) {
    throw FormatError(path + ": the picture cannot be decoded: " + error.what());
  }
}

/// EXIF orientations 1 to 4 are flips, and 5 to 8 are the same flips after a transpose.
Tensor upright(Tensor pixels, int orientation) {
  if (orientation >= 5) pixels = pixels.transpose(0, 1);
  const int mirroring = (orientation - 1) % 4;
  if (mirroring == 1 || mirroring == 2) pixels = pixels.flip(1);
  if (mirroring == 2 || mirroring == 3) pixels = pixels.flip(0);
  return pixels;
}

/// The luma of ITU-R BT.601, as JPEG, Pillow and OpenCV take it. In this form a grey pixel keeps its level exactly.
Tensor grey_of(const Tensor& rgb) {
  const auto channel = [&](std::int64_t index) { return rgb.slice(2, index, index + 1).astype(DType::float32); };
  const Tensor green = channel(1);
  return green + (channel(0) - green) * 0.299 + (channel(2) - green) * 0.114;
}

}  // namespace

Picture read_picture(const std::string& path, const PictureOptions& options) {
  const StoredPicture stored = decode(path);
  Tensor pixels = borrow(stored.pixels.get(), stored.has_16_bits ? DType::uint16 : DType::uint8,
                         {stored.height, stored.width, stored.channels}, {.owner = stored.pixels});
  if (stored.has_16_bits) pixels = pixels.astype(DType::float32) / steps_in_a_level;

  const bool has_alpha = stored.channels % 2 == 0;
  const Tensor alpha = has_alpha ? pixels.slice(2, -1) : full({1, 1, 1}, 255, pixels.dtype());
  if (has_alpha) pixels = pixels.slice(2, 0, -1);
  if (options.channels == 1 && pixels.size(2) == 3) pixels = grey_of(pixels);
  if (options.channels != 4 && min(alpha).item<double>() < 255) {
    const Tensor opacity = alpha.astype(DType::float32) / 255;
    pixels = pixels * opacity + (1 - opacity) * options.background;
  }
  if (options.channels != 1) pixels = pixels.broadcast_to({stored.height, stored.width, 3});
  if (options.channels == 4) pixels = concat({pixels, alpha.broadcast_to({stored.height, stored.width, 1})}, 2);
  return {upright(pixels, stored.orientation), stored.has_16_bits};
}

}  // namespace tenslet::cli
