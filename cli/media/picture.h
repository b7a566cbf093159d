#pragma once

#include <cstdint>
#include <string>

#include "tenslet/tensor.h"

namespace tenslet::cli {

struct PictureOptions {
  /// 1 for grey, 3 for RGB, or 4 for RGB and alpha.
  std::int64_t channels = 3;
  /// The grey level that shows through a transparent picture, unless alpha is kept.
  double background = 255;
};

struct Picture {
  /// Levels from 0 to 255, of shape (height, width, channels): uint8, or float32 if they may have fractions. It may be
  /// a broadcast or flipped view, so do not write to it.
  Tensor pixels;
  /// If set, each level is the file's 16-bit value divided by `steps_in_a_level`.
  bool has_16_bits = false;
};

inline constexpr int steps_in_a_level = 65535 / 255;

/// Reads a PNG, JPEG, WebP, BMP or GIF file, and applies its EXIF orientation. Throws IoError if it cannot be read, and
/// FormatError if it is damaged or of another format, which the message names.
Picture read_picture(const std::string& path, const PictureOptions& options = {});

}  // namespace tenslet::cli
