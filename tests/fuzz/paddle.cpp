// Loads any bytes as a Paddle program and its parameters, with a separator between them, and runs the model.

#include <string_view>

#include "fuzz/models.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  constexpr std::string_view separator = "#parameters#";
  const std::string_view whole(data, size);
  const std::size_t end = std::min(whole.find(separator), size);
  // Each is copied, so that the sanitizer sees a read past its end.
  const auto bytes_of = [](std::string_view part) {
    const auto bytes = std::as_bytes(std::span(part));
    return std::vector(bytes.begin(), bytes.end());
  };
  const auto program = bytes_of(whole.substr(0, end));
  const auto parameters = bytes_of(whole.substr(std::min(end + separator.size(), size)));
  tenslet::testing::exercise([&] { return tenslet::Model::load(program, parameters); });
  return 0;
}
