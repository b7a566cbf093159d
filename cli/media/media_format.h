#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// This folder reads pictures and sound into tensors, for the command and the examples. It uses only public headers.

namespace tenslet::cli {

struct MediaFormat {
  enum class Kind : std::uint8_t { picture, sound, document };

  Kind kind = Kind::picture;
  /// Such as "a PNG picture".
  std::string_view description;
  bool is_readable = false;
};

/// Detects the format from a file's magic bytes. Returns nothing if it is no known picture, sound or document.
std::optional<MediaFormat> media_format(std::string_view bytes);

/// The same for a path. Returns nothing unless it is a regular file, since reading from a pipe would consume its bytes.
std::optional<MediaFormat> media_format_of_file(const std::string& path);

/// Throws FormatError, which names the format, unless it is a readable one of this kind.
void expect_readable(const std::string& path, const MediaFormat& format, MediaFormat::Kind kind);

}  // namespace tenslet::cli
