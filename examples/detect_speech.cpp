// Prints when someone speaks in a WAV file, with Silero VAD. It reads 32 ms at a time, so the file may be a pipe.

#include <tenslet/model.h>
#include <tenslet/tenslet.h>

#include <fstream>

#include "command_line.h"

namespace tl = tenslet;

namespace {

struct SectionHeader {
  std::array<char, 4> name;
  std::uint32_t size;
};

struct SoundFormat {
  std::uint16_t encoding, channels;
  std::uint32_t rate, bytes_per_second;
  std::uint16_t bytes_per_frame, bits;
};

/// Reads a WAV file's samples, which must be 16-bit and mono, at 8 or 16 kHz.
class WavReader {
 public:
  explicit WavReader(const std::string& path) : file_(path, std::ios::binary) {
    if (!file_) throw tl::IoError(path + ": cannot open it");
    const auto start = read<std::array<char, 12>>();
    if (std::string_view(start.data(), 4) != "RIFF" || std::string_view(start.data() + 8, 4) != "WAVE")
      throw tl::FormatError(path + ": it is not a WAV file");
    while (true) {
      const auto [letters, size] = read<SectionHeader>();
      if (!file_) throw tl::FormatError(path + ": it ends before its samples");
      const std::string_view name(letters.data(), letters.size());
      samples_left_ = size / 2;
      if (name == "data") break;
      const bool is_format = name == "fmt " && size >= sizeof(SoundFormat);
      if (is_format) format_ = read<SoundFormat>();
      file_.ignore(std::streamsize{size} + size % 2 - (is_format ? std::streamsize{sizeof(SoundFormat)} : 0));
    }
    if (format_.encoding != 1 || format_.channels != 1 || format_.bits != 16 || (rate() != 8000 && rate() != 16000))
      throw tl::FormatError(path + ": expected 16-bit mono at 8 or 16 kHz, as from `sox IN -r 16000 -c 1 -b 16 OUT`");
  }

  std::int64_t rate() const { return format_.rate; }

  /// Up to `count` more samples, from -1 to 1.
  tl::Tensor read_samples(std::int64_t count) {
    const tl::Tensor samples = tl::empty({count}, tl::DType::int16);
    file_.read(static_cast<char*>(samples.data()), 2 * std::min(count, samples_left_));
    samples_left_ -= file_.gcount() / 2;
    return samples.slice(0, 0, file_.gcount() / 2) / 32768.0;
  }

 private:
  template <class T>
  T read() {
    T value{};
    file_.read(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::ifstream file_;
  SoundFormat format_{};
  std::int64_t samples_left_ = 0;
};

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

void detect_speech(const tl::Model& model, WavReader& sound) {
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
    const tl::Tensor samples = sound.read_samples(chunk);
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
  command.add_option("sound", path, "A 16-bit mono WAV file at 8 or 16 kHz")->required();
  return run_command(command, count, arguments, [&] {
    WavReader sound(path);
    detect_speech(tl::Model::load(model), sound);
  });
}
