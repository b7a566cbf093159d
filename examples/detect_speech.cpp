// Prints when someone speaks in a recording, with Silero VAD. It reads 32 ms at a time, so a WAV file may be a pipe.

#include <tenslet/model.h>
#include <tenslet/tenslet.h>

#include "command_line.h"
#include "media/sound.h"

namespace tl = tenslet;

namespace {

/// Joins the chunks that hold speech into segments, and prints each as soon as it has ended.
class Segments {
 public:
  void add(double start, double end, double chance) {
    // It takes more to start a segment than to keep one going.
    if (chance >= (is_open_ ? 0.35 : 0.5)) {
      if (!is_open_) start_ = start;
      is_open_ = true;
      end_ = end;
    } else if (end - end_ > longest_pause) {
      close();
    }
  }

  void close() {
    if (is_open_ && end_ - start_ >= shortest_speech) std::printf("%.2f s to %.2f s\n", start_, end_);
    std::fflush(stdout);
    is_open_ = false;
  }

 private:
  static constexpr double longest_pause = 0.3;
  static constexpr double shortest_speech = 0.25;

  bool is_open_ = false;
  double start_ = 0;
  double end_ = 0;
};

void detect_speech(const tl::Model& model, tl::cli::SoundReader& sound) {
  // The model takes one channel, at 8 or 16 kHz.
  sound.mix_to_mono();
  sound.resample(sound.rate() == 8000 ? 8000 : 16000);
  const std::int64_t chunk = sound.rate() * 32 / 1000;
  const std::int64_t context = chunk / 8;
  const auto seconds = [&](std::int64_t samples) {
    return static_cast<double>(samples) / static_cast<double>(sound.rate());
  };
  // The model sees each chunk after the end of the one before, and is handed back the state that it gave.
  tl::Tensor window = tl::zeros({context});
  tl::Tensor state = tl::zeros({2, 1, 128});
  const tl::Tensor rate = tl::full({}, sound.rate());
  Segments segments;
  for (std::int64_t position = 0;; position += chunk) {
    const tl::Tensor samples = sound.read(chunk)(0);
    if (samples.size() == 0) break;
    window = tl::concat({window.slice(0, -context), tl::pad_to(samples, {chunk})});
    const tl::TensorDict outputs = model.run({{"input", window.unsqueeze(0)}, {"state", state}, {"sr", rate}});
    state = outputs.at("stateN");
    segments.add(seconds(position), seconds(position + samples.size()), outputs.at("output").item<double>());
  }
  segments.close();
}

}  // namespace

int main(int count, char** arguments) {
  std::string model;
  std::string path;
  CLI::App command("Prints the start and the end of each stretch of speech.", "detect_speech");
  command.add_option("model", model, "silero_vad.onnx")->required();
  command.add_option("sound", path, "A WAV, FLAC, Ogg, MP3 or AIFF file")->required();
  return run_command(command, count, arguments, [&] {
    tl::cli::SoundReader sound(path);
    detect_speech(tl::Model::load(model), sound);
  });
}
