#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

// The libraries that decode pictures and sound. They are reached through one table, and use nothing of Tenslet's, so
// the Python package can keep them in a module that `import tenslet` does not load.

namespace tenslet::cli {

/// Says why a file cannot be decoded, without naming it.
class DecodeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A picture as its file stores it.
struct StoredPicture {
  /// Row by row, with the channels of a pixel together.
  std::shared_ptr<void> pixels = nullptr;
  int height = 0;
  int width = 0;
  /// Grey or RGB, and then alpha if the count is even.
  int channels = 0;
  bool has_16_bits = false;
  /// EXIF's, from 1 for upright to 8.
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
  /// Reads whole frames, of one sample for each channel, with full scale at 1. Returns how many; 0 at the end.
  virtual std::int64_t read(std::span<float> samples) = 0;
};

struct Codecs {
  /// Takes the bytes of a PNG, JPEG, WebP, BMP or GIF file. Of an animation it gives the first frame.
  StoredPicture (*decode_picture)(std::string_view bytes);
  /// Takes any file that libsndfile reads, or a pipe.
  std::unique_ptr<SoundDecoder> (*open_sound)(const std::string& path);
};

/// A program gets this by linking `tenslet_codecs`. The Python package has a definition that imports the table.
const Codecs& codecs();

}  // namespace tenslet::cli
