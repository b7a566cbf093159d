#include "sound_input.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "base/fail.h"
#include "io/json.h"
#include "io/model_folder.h"
#include "io/quoting.h"
#include "io/source.h"
#include "media/sound.h"
#include "tenslet/binary.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::cli {
namespace {

using detail::fail;

constexpr std::array<std::string_view, 3> rate_names{"sr", "sample_rate", "sampling_rate"};

/// A longer axis holds something else, such as the bands of a spectrogram.
constexpr std::int64_t most_channels = 8;

/// The epsilon that wav2vec 2.0 adds to the variance, so that normalising silence does not divide by zero.
constexpr double least_variance = 1e-7;

struct SoundLayout {
  std::size_t rank = 2;
  bool is_channels_last = false;
  /// Absent if the model takes any number.
  std::optional<std::int64_t> channels = 1;
  std::optional<std::int64_t> length = std::nullopt;
};

bool counts_channels(const Dimension& axis) {
  if (axis.extent) return *axis.extent <= most_channels;
  return detail::lower_case(axis.name).find("channel") != std::string::npos;
}

SoundLayout layout_of(const ModelValue& input) {
  if (!input.shape) return {};
  const std::vector<Dimension>& shape = *input.shape;
  if (shape.size() == 1) return {.rank = 1, .length = shape[0].extent};
  if (shape.size() == 2 || shape.size() == 3) {
    const Dimension& first = shape[shape.size() - 2];
    const Dimension& last = shape.back();
    if (counts_channels(first)) return {shape.size(), false, first.extent, last.extent};
    if (counts_channels(last)) return {shape.size(), true, last.extent, first.extent};
    // Of two axes, a dynamic first one is a batch.
    if (shape.size() == 2 && !first.extent) return {.length = last.extent};
    if (!first.extent && !last.extent) return {.rank = 3, .channels = std::nullopt};
  }
  fail<ShapeError>(
      "sound needs an input of samples, with at most an axis for a batch and one for up to {} channels, but the model "
      "has {}; features such as a spectrogram have to be given as a tensor",
      most_channels, to_string(input));
}

Tensor in_dtype_of(const ModelValue& input, const Tensor& samples, const SoundOptions& options) {
  if (is_floating(input.dtype) && options.normalize)
    return ((samples - mean(samples)) / sqrt(var(samples) + least_variance)).astype(input.dtype);
  if (is_floating(input.dtype)) return samples.astype(input.dtype);
  if (input.dtype == DType::int16 && !options.normalize) return round(samples * 32768).astype(DType::int16);
  fail<DTypeError>("sound needs a floating input, or without --normalize one of int16, but the model has {}",
                   to_string(input));
}

std::optional<std::int64_t> rate_in_metadata(const Model& model) {
  for (const std::string_view name : rate_names) {
    const auto found = model.metadata().find(std::string(name));
    if (found == model.metadata().end()) continue;
    const std::string& words = found->second;
    std::int64_t rate = 0;
    std::from_chars(words.data(), words.data() + words.size(), rate);
    if (rate >= lowest_rate) return rate;
  }
  return std::nullopt;
}

/// Reads the rate from Hugging Face's preprocessor_config.json, beside the model or beside its "onnx" folder.
std::optional<std::int64_t> rate_in_preprocessor(const std::string& model) {
  constexpr std::string_view name = "preprocessor_config.json";
  const detail::Path folder = std::filesystem::absolute(detail::model_file("--rate", model)).parent_path();
  detail::Path path = folder / name;
  if (!detail::is_present(path) && folder.filename() == "onnx") path = folder.parent_path() / name;
  if (!detail::is_present(path)) return std::nullopt;
  const detail::Source source("the model's sample rate", path, false);
  std::optional<std::int64_t> rate;
  detail::read_json(source.origin(), source.read_text(0, source.size()), [&](const detail::JsonValue& value) {
    if (value.path.size() == 1 && value.path[0] == "sampling_rate" && value.kind == detail::JsonValue::Kind::count)
      rate = value.count;
  });
  return rate;
}

}  // namespace

SoundInput sound_input(const std::string& path, const ModelValue& input, std::optional<std::int64_t> rate,
                       const SoundOptions& options) {
  SoundReader reader(path);
  const SoundLayout layout = layout_of(input);
  const std::int64_t channels = layout.channels.value_or(reader.channels());
  if (channels == 1) reader.mix_to_mono();
  if (reader.channels() != 1 && reader.channels() != channels)
    fail<ShapeError>("{} has {} channels, but the model takes {}: {}", path, reader.channels(), channels,
                     to_string(input));
  if (rate) reader.resample(*rate);

  Tensor samples = reader.read(std::numeric_limits<std::int64_t>::max());
  const std::int64_t length = samples.size(1);
  if (length == 0) fail<FormatError>("{} holds no samples", path);
  if (layout.length.value_or(length) != length) {
    fail<ShapeError>("{} has {} samples at {} Hz, but the model takes {}: {}", path, length, reader.rate(),
                     *layout.length, to_string(input));
  }
  samples = in_dtype_of(input, samples, options).broadcast_to({channels, length});
  if (layout.is_channels_last) samples = samples.t();
  if (layout.rank == 1) samples = samples.select(0, 0);
  if (layout.rank == 3) samples = samples.unsqueeze(0);
  return {samples, reader.rate()};
}

const ModelValue* rate_input(const Model& model) {
  const auto found = std::ranges::find_if(model.inputs(), [](const ModelValue& input) {
    return std::ranges::count(rate_names, input.name) > 0 && (!input.shape || input.shape->size() <= 1);
  });
  return found != model.inputs().end() ? &*found : nullptr;
}

std::optional<std::int64_t> wanted_rate(const Model& model, const SessionOptions& options, const TensorDict& inputs) {
  const ModelValue* const input = rate_input(model);
  if (input != nullptr && inputs.contains(input->name) && inputs.at(input->name).size() == 1) {
    const auto rate = inputs.at(input->name).astype(DType::int64).item<std::int64_t>();
    if (options.sound.rate != 0 && options.sound.rate != rate)
      fail<ArgumentError>("--rate is {}, but the input {} is {}", options.sound.rate, input->name, rate);
    return rate;
  }
  if (options.sound.rate != 0) return options.sound.rate;
  if (const auto rate = rate_in_metadata(model)) return rate;
  if (const auto rate = rate_in_preprocessor(options.model)) return rate;
  // A model with a rate input may still support only a few rates, and Silero VAD does not check, so use the usual one.
  return input != nullptr ? std::optional(usual_rate) : std::nullopt;
}

}  // namespace tenslet::cli
