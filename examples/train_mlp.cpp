// Trains a 784-256-10 network on Fashion-MNIST, with nothing but tensors and gradients.

#include <tenslet/tenslet.h>

#include <chrono>
#include <cmath>
#include <cstdio>

#include "command_line.h"
#include "fashion_mnist.h"

namespace tl = tenslet;

namespace {

tl::Tensor weights(std::int64_t inputs, std::int64_t outputs) {
  return tl::random::normal(0, std::sqrt(2.0 / static_cast<double>(inputs)), {inputs, outputs}).set_requires_grad();
}

struct Network {
  tl::Tensor w1 = weights(784, 256);
  tl::Tensor b1 = tl::zeros({256}).set_requires_grad();
  tl::Tensor w2 = weights(256, 10);
  tl::Tensor b2 = tl::zeros({10}).set_requires_grad();

  tl::TensorList parameters() const { return {w1, b1, w2, b2}; }

  tl::Tensor operator()(const tl::Tensor& images) const {
    const tl::Tensor pixels = images.reshape({-1, 784}) / 255 - 0.286;
    return tl::matmul(tl::relu(tl::matmul(pixels, w1) + b1), w2) + b2;
  }
};

tl::Tensor cross_entropy(const tl::Tensor& logits, const tl::Tensor& labels) {
  const tl::Tensor is_label = labels.unsqueeze(1) == tl::arange(10);
  return -tl::mean(tl::sum(tl::where(is_label, tl::log_softmax(logits, 1), 0), 1));
}

void train(const Network& network, const FashionMnist& data, int epochs) {
  constexpr std::int64_t batch_size = 128;
  constexpr double momentum = 0.9;
  const std::int64_t count = data.labels.size();
  tl::TensorList parameters = network.parameters();
  tl::TensorList velocities;
  for (const tl::Tensor& parameter : parameters) velocities.push_back(tl::zeros_like(parameter));

  for (int epoch = 0; epoch < epochs; ++epoch) {
    const auto started = std::chrono::steady_clock::now();
    const double learning_rate = 0.08 * (epochs - epoch) / epochs;
    const tl::Tensor order = tl::random::permutation(count);
    double mean_loss = 0;
    for (std::int64_t first = 0; first < count; first += batch_size) {
      const tl::Tensor batch = order.slice(0, first, first + batch_size);
      const tl::Tensor loss = cross_entropy(network(tl::take(data.images, batch, 0)), tl::take(data.labels, batch));
      const tl::TensorList gradients = tl::grad(loss, parameters);
      mean_loss += loss.item<double>() * static_cast<double>(batch.size()) / static_cast<double>(count);

      const tl::NoGrad no_grad;
      for (std::size_t index = 0; index < parameters.size(); ++index) {
        velocities[index] *= momentum;
        velocities[index] += gradients[index];
        parameters[index] -= learning_rate * velocities[index];
      }
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    std::printf("epoch %2d of %d: loss %.4f, %.2f s\n", epoch + 1, epochs, mean_loss, elapsed.count());
    std::fflush(stdout);
  }
}

}  // namespace

int main(int count, char** arguments) {
  std::string folder = fashion_mnist_folder;
  std::string device = "cpu";
  int epochs = 10;
  CLI::App command("Trains a small network on Fashion-MNIST.", "train_mlp");
  command.add_option("--data", folder, "The folder with the four IDX files")->capture_default_str();
  command.add_option("--device", device, "Where to train, such as cuda or opencl:1")->capture_default_str();
  command.add_option("--epochs", epochs, "Passes over the training set")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  return run_command(command, count, arguments, [&] {
    const FashionMnist training = load_fashion_mnist(folder, "train").to(device);
    const FashionMnist test = load_fashion_mnist(folder, "t10k").to(device);
    if (tl::Device(device) == tl::Target::cpu) {
      std::printf("training on %d threads, with %s\n", tl::num_threads(), std::string(tl::simd_target()).c_str());
    } else {
      std::printf("training on %s\n", tl::Device(device).name().c_str());
    }
    // Every tensor that is made from here on is on the device.
    const tl::DeviceScope scope(device);
    tl::manual_seed(0);
    const Network network;
    train(network, training, epochs);

    const tl::NoGrad no_grad;
    std::printf("test accuracy: %.4f\n", tl::mean(tl::argmax(network(test.images), 1) == test.labels).item<double>());
  });
}
