// Reads any bytes as a .npy, .npz or safetensors file. What loads must be readable to its last element.

#include "tenslet/files.h"

#include "tenslet/binary.h"
#include "tenslet/reduction.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  using namespace tenslet;
  try {
    const FileContents contents = load({data, size});
    const TensorDict tensors = contents.is_tensor() ? TensorDict{{"", contents.tensor()}} : contents.tensors();
    for (const auto& [name, tensor] : tensors) any(tensor != 0);
    load_metadata({data, size});
  } catch (const FormatError&) {
    return 0;
  }
  return 0;
}
