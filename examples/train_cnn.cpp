// Trains a convolutional network on Fashion-MNIST. With --checkpoint, a run that is stopped goes on where it was.

#include <tenslet/tenslet.h>

#include "command_line.h"
#include "fashion_cnn.h"

namespace tl = tenslet;

namespace {

/// A random 28 x 28 crop of images that have a border of 1, mirrored half the time. Both are views: nothing is copied.
tl::Tensor augmented(const tl::Tensor& images) {
  using namespace tl::indexing;
  const auto draw = [](int choices) { return tl::random::integers(0, choices, {}).item<int>(); };
  const int top = draw(3);
  const int left = draw(3);
  const tl::Tensor crop = images(_, Slice{top, top + 28}, Slice{left, left + 28});
  return draw(2) == 0 ? crop : crop.flip(2);
}

void train(const std::string& folder, int epochs, const std::string& checkpoint, tl::Device device) {
  const FashionMnist training = load_fashion_mnist(folder, "train").to(device);
  const FashionMnist test = load_fashion_mnist(folder, "t10k").to(device);
  tl::manual_seed(0);
  FashionCnn network;
  network.to(device);
  tl::Batcher batcher({tl::pad(training.images, {{0, 0}, {1, 1}, {1, 1}}), training.labels}, {.batch_size = 64});
  tl::optim::AdamW optimizer(network.parameters());
  tl::optim::lr_scheduler::OneCycleLR schedule(optimizer, {.max_lr = 3e-3, .total_steps = epochs * batcher.size()});

  const std::vector<tl::CheckpointPart> parts{
      {"model", network}, {"optimizer", optimizer}, {"schedule", schedule}, {"batcher", batcher}};
  if (std::filesystem::exists(checkpoint)) tl::load_checkpoint(checkpoint, parts);

  while (batcher.epoch() < epochs) {
    // It is summed on the device, since reading each loss would make the host wait.
    tl::Tensor total_loss = tl::zeros({}, tl::DType::float32, device);
    for (const tl::TensorList& batch : batcher) {
      const tl::Tensor loss = tl::nn::functional::cross_entropy(network(augmented(batch[0])), batch[1]);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      schedule.step();
      total_loss += loss.detach();
    }
    if (!checkpoint.empty()) tl::save_checkpoint(checkpoint, parts);
    std::printf("epoch %d of %d: loss %.4f\n", static_cast<int>(batcher.epoch()), epochs,
                total_loss.item<double>() / static_cast<double>(batcher.size()));
    std::fflush(stdout);
  }
  std::printf("test accuracy: %.4f\n", network.accuracy(test));
}

}  // namespace

int main(int count, char** arguments) {
  std::string folder = fashion_mnist_folder;
  std::string checkpoint;
  std::string device = "cpu";
  int epochs = 5;
  CLI::App command("Trains a convolutional network on Fashion-MNIST.", "train_cnn");
  command.add_option("--data", folder, "The folder with the four IDX files")->capture_default_str();
  command.add_option("--device", device, "Where to train, such as cuda or opencl:1")->capture_default_str();
  command.add_option("--epochs", epochs, "Passes over the training set")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_option("--checkpoint", checkpoint, "A .safetensors file to save to after each epoch, and to resume from");
  return run_command(command, count, arguments, [&] { train(folder, epochs, checkpoint, device); });
}
