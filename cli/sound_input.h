#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "commands.h"
#include "tenslet/model.h"

namespace tenslet::cli {

/// What nearly every model of speech takes, in hertz.
inline constexpr std::int64_t usual_rate = 16'000;

struct SoundInput {
  Tensor samples;
  std::int64_t rate = 0;
};

/// Sound in the form that `input` declares: its dtype, its rank of 1 to 3, and its channels. It is resampled to `rate`,
/// if there is one.
SoundInput sound_input(const std::string& path, const ModelValue& input, std::optional<std::int64_t> rate,
                       const SoundOptions& options);

/// The input that takes the sample rate, such as Silero VAD's "sr"; null if the model has none.
const ModelValue* rate_input(const Model& model);

/// The rate that the options or the other inputs ask for, or else the one that the model is known to take.
std::optional<std::int64_t> wanted_rate(const Model& model, const SessionOptions& options, const TensorDict& inputs);

}  // namespace tenslet::cli
