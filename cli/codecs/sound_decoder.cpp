#include <sndfile.h>

#include "codecs/decoders.h"

namespace tenslet::cli {
namespace {

/// A program that writes to a pipe cannot seek back to its header, and leaves a placeholder length of about 2 or 4 GiB.
constexpr std::int64_t least_placeholder_bytes = 0x7F000000;

class SndfileDecoder final : public SoundDecoder {
 public:
  explicit SndfileDecoder(const std::string& path) : file_(sf_open(path.c_str(), SFM_READ, &info_), sf_close) {
    if (!file_) throw DecodeError(sf_strerror(nullptr));
    promised_frames_ = promised_frames();
  }

  std::int64_t rate() const override { return info_.samplerate; }
  std::int64_t channels() const override { return info_.channels; }

  std::int64_t read(std::span<float> samples) override {
    const std::int64_t frames = sf_readf_float(file_.get(), samples.data(), std::ssize(samples) / channels());
    if (sf_error(file_.get()) != SF_ERR_NO_ERROR) throw DecodeError(sf_strerror(file_.get()));
    frames_read_ += frames;
    if (frames == 0 && frames_read_ < promised_frames_) {
      throw DecodeError("it is cut off, after " + std::to_string(frames_read_) + " of " +
                        std::to_string(promised_frames_) + " samples");
    }
    return frames;
  }

 private:
  /// The frame count in the header, or 0 if it has none. libsndfile clamps its own count to the file, hiding
  /// truncation.
  std::int64_t promised_frames() const {
    if (info_.seekable == 0) return 0;
    if ((info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC) return info_.frames == SF_COUNT_MAX ? 0 : info_.frames;
    const bool is_aiff = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_AIFF;
    SF_CHUNK_INFO chunk{};
    chunk.id_size = static_cast<unsigned>(std::string_view(is_aiff ? "SSND" : "data").copy(chunk.id, 4));
    const SF_CHUNK_ITERATOR* found = sf_get_chunk_iterator(file_.get(), &chunk);
    if (found == nullptr || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR) return 0;
    // AIFF's SSND chunk starts with two 4-byte fields.
    const std::int64_t bytes = std::int64_t{chunk.datalen} - (is_aiff ? 8 : 0);
    return sample_bytes() > 0 && bytes < least_placeholder_bytes ? bytes / (sample_bytes() * channels()) : 0;
  }

  /// 0 for a compressed encoding.
  std::int64_t sample_bytes() const {
    switch (info_.format & SF_FORMAT_SUBMASK) {
      case SF_FORMAT_PCM_S8:
      case SF_FORMAT_PCM_U8:
      case SF_FORMAT_ALAW:
      case SF_FORMAT_ULAW: return 1;
      case SF_FORMAT_PCM_16: return 2;
      case SF_FORMAT_PCM_24: return 3;
      case SF_FORMAT_PCM_32:
      case SF_FORMAT_FLOAT: return 4;
      case SF_FORMAT_DOUBLE: return 8;
      default: return 0;
    }
  }

  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_;
  std::int64_t promised_frames_ = 0;
  std::int64_t frames_read_ = 0;
};

}  // namespace

std::unique_ptr<SoundDecoder> open_sound(const std::string& path) { return std::make_unique<SndfileDecoder>(path); }

}  // namespace tenslet::cli
