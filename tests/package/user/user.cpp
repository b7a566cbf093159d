// Prints the PP-OCR classifier's first score for a ramp, before and after a training step that lowers it.

#include <tenslet/tenslet.h>

#include <iostream>

namespace tl = tenslet;

int main(int /*argc*/, char** argv) {
  tl::Model model = tl::Model::load(argv[1]);
  const tl::TensorDict inputs{{"x", tl::linspace(-1, 1, 3 * 48 * 192).view({1, 3, 48, 192})}};
  const auto score = [&] { return model.run(inputs).at(model.output_names()[0])(0, 0); };
  std::cout << score().item<float>() << '\n';

  tl::optim::SGD optimizer(model.train().parameters(), {.lr = 1e-4});
  score().backward();
  optimizer.step();
  std::cout << score().item<float>() << '\n';
}
