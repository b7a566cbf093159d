// Loads any bytes as an ONNX file, and runs the model.

#include "fuzz/models.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  tenslet::testing::exercise([&] { return tenslet::Model::load({data, size}); });
  return 0;
}
