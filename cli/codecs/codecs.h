#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

// Wraps the third-party libraries that decode pictures and sound: a file comes in, and raw pixels or samples go out.
// They are reached through one table of function pointers and use nothing of Tenslet's, so the Python package can keep
// them in a separate module that `import tenslet` does not load.

namespace tenslet::cli {

/// Says why a file cannot be decoded, without naming it.
class DecodeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A picture as its file stores it.
struct StoredPicture {
  /// Row-major, with the channels interleaved.
  std::shared_ptr<void> pixels = nullptr;
  int height = 0;
  int width = 0;
  /// Grey or RGB, and then alpha if the count is even.
  int channels = 0;
  bool has_16_bits = false;
  /// The EXIF orientation, from 1 (upright) to 8.
  int orientation = 1;
};

class SoundDecoder {
 public:
  SoundDecoder() = default;
  SoundDecoder(const SoundDecoder&) = delete;
  SoundDecoder& operator=(const SoundDecoder&) = delete;
  virtual ~SoundDecoder() = default;

  virtual std::int64_t rate() const = 0;
  virtual std::int64_t channels() const = 0;
  /// Reads interleaved frames (one sample per channel), scaled to [-1, 1]. Returns the frame count; 0 at the end.
  virtual std::int64_t read(std::span<float> samples) = 0;
};

struct Codecs {
  /// Decodes the bytes of a PNG, JPEG, WebP, BMP or GIF file. For an animation it returns the first frame.
  StoredPicture (*decode_picture)(std::string_view bytes);
  /// Takes any file that libsndfile reads, or a pipe.
  std::unique_ptr<SoundDecoder> (*open_sound)(const std::string& path);
};

/// Defined by the library `tenslet_codecs`. The Python package has its own definition, which imports `_codecs`.
const Codecs& codecs();

}  // namespace tenslet::cli
