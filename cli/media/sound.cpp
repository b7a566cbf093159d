#include "media/sound.h"

#include <algorithm>
#include <filesystem>

#include "media/media_format.h"
#include "tenslet/creation.h"
#include "tenslet/error.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"

namespace tenslet::cli {
namespace {

constexpr std::int64_t most_frames_in_a_piece = 1 << 15;

[[noreturn]] void fail_to_decode(const std::string& path, const DecodeError& error) {
  throw FormatError(path + ": the sound cannot be decoded: " + error.what());
}

}  // namespace

SoundReader::SoundReader(std::string path) : path_(std::move(path)) {
  if (!std::filesystem::exists(path_)) throw IoError(path_ + ": cannot open it: there is no such file");
  if (const auto format = media_format_of_file(path_)) expect_readable(path_, *format, MediaFormat::Kind::sound);
  try {
    decoder_ = codecs().open_sound(path_);
  } catch (const DecodeError& error) {
    fail_to_decode(path_, error);
  }
  rate_ = decoder_->rate();
  unread_ = empty({decoder_->channels(), 0});
}

void SoundReader::mix_to_mono() { unread_ = empty({1, 0}); }

void SoundReader::resample(std::int64_t rate) {
  const std::int64_t own = decoder_->rate();
  resamplers_.clear();
  rate_ = rate;
  if (rate == own) return;
  if (std::min(rate, own) < lowest_rate || std::max(rate, own) > highest_rate) {
    throw FormatError(path_ + ": cannot resample from " + std::to_string(own) + " to " + std::to_string(rate) +
                      " Hz: expected rates from " + std::to_string(lowest_rate) + " to " +
                      std::to_string(highest_rate));
  }
  resamplers_.assign(static_cast<std::size_t>(decoder_->channels()), Resampler(own, rate));
}

Tensor SoundReader::next_piece(std::int64_t frames) {
  std::vector<float> samples(static_cast<std::size_t>(frames * decoder_->channels()));
  try {
    samples.resize(static_cast<std::size_t>(decoder_->read(samples) * decoder_->channels()));
  } catch (const DecodeError& error) {
    fail_to_decode(path_, error);
  }
  has_ended_ = samples.empty();
  Tensor piece = tensor(std::move(samples), {-1, decoder_->channels()}).t();
  if (piece.size(0) != channels()) piece = mean(piece, 0).unsqueeze(0);
  if (resamplers_.empty()) return piece;
  TensorList rows;
  for (const Tensor& row : unstack(piece)) {
    Resampler& resampler = resamplers_[rows.size()];
    rows.push_back(tensor(has_ended_ ? resampler.finish() : resampler.add(row.to_vector<float>())));
  }
  return stack(rows);
}

Tensor SoundReader::read(std::int64_t count) {
  TensorList pieces{unread_};
  std::int64_t held = unread_.size(1);
  while (held < count && !has_ended_) {
    pieces.push_back(next_piece(std::min(count - held, most_frames_in_a_piece)));
    held += pieces.back().size(1);
  }
  const Tensor samples = concat(pieces, 1);
  const std::int64_t given = std::min(count, held);
  unread_ = samples.slice(1, given);
  return samples.slice(1, 0, given);
}

}  // namespace tenslet::cli
