#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "codecs/codecs.h"
#include "media/resampler.h"
#include "tenslet/tensor.h"

namespace tenslet::cli {

/// The rates that sound is resampled between, in hertz.
inline constexpr std::int64_t lowest_rate = 1000;
inline constexpr std::int64_t highest_rate = 768'000;

/// Reads sound from start to end, so its file may be a pipe. Throws IoError if the file is missing, and FormatError if
/// it is damaged, cut off, or of a format that cannot be read, which the message names.
class SoundReader {
 public:
  explicit SoundReader(std::string path);

  /// The rate and channel count of what `read` returns: the file's, until `resample` or `mix_to_mono` is called.
  std::int64_t rate() const { return rate_; }
  std::int64_t channels() const { return unread_.size(0); }

  /// Call these before the first `read`. Mono is the mean of the channels.
  void mix_to_mono();
  void resample(std::int64_t rate);

  /// The next samples, as float32 with full scale at 1, of shape (channels, count). There are fewer only at the end.
  Tensor read(std::int64_t count);

 private:
  /// Decodes up to so many frames, and converts them.
  Tensor next_piece(std::int64_t frames);

  std::string path_;
  std::unique_ptr<SoundDecoder> decoder_;
  std::int64_t rate_ = 0;
  /// One for each channel, or none.
  std::vector<Resampler> resamplers_;
  Tensor unread_;
  bool has_ended_ = false;
};

}  // namespace tenslet::cli
