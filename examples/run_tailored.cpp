// Runs a model on tensors from .npy files, and saves its first output. It is what docs/tailored_builds.md weighs.

#include <cstdio>
#include <exception>
#include <span>

#include "tenslet/files.h"
#include "tenslet/model.h"

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("usage: run_tailored MODEL [INPUT.npy ...] OUTPUT.npy\n", stderr);
    return 2;
  }
  const auto model = tenslet::Model::load(argv[1]);
  const std::span<char* const> files(argv + 2, argv + argc - 1);
  if (files.size() != model.inputs().size()) {
    std::fprintf(stderr, "expected %zu input files, got %zu\n", model.inputs().size(), files.size());
    return 2;
  }
  tenslet::TensorDict inputs;
  for (std::size_t index = 0; index < files.size(); ++index)
    inputs[model.inputs()[index].name] = tenslet::load(files[index]);
  tenslet::save(argv[argc - 1], model.run(inputs).at(model.outputs().at(0).name));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
