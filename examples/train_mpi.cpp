// Trains on Fashion-MNIST on every rank of an MPI job: mpirun -np 2 train_mpi

#include <tenslet/distributed.h>
#include <tenslet/tenslet.h>

#include "command_line.h"
#include "fashion_cnn.h"

namespace tl = tenslet;

namespace {

void train_together(const std::string& folder, int epochs, tl::Device device) {
  tl::distributed::Communicator world;
  const FashionMnist training = load_fashion_mnist(folder, "train").to(device);
  tl::manual_seed(0);
  FashionCnn network;
  network.to(device);
  world.broadcast(network.state_dict());
  tl::Batcher batcher({training.images, training.labels},
                      {.batch_size = 32, .drop_last = true, .rank = world.rank(), .world_size = world.size()});
  tl::optim::AdamW optimizer(network.parameters());
  tl::optim::lr_scheduler::OneCycleLR schedule(optimizer, {.max_lr = 3e-3, .total_steps = epochs * batcher.size()});

  while (batcher.epoch() < epochs) {
    for (const tl::TensorList& batch : batcher) {
      optimizer.zero_grad();
      tl::nn::functional::cross_entropy(network(batch[0]), batch[1]).backward();
      world.average_gradients(network.parameters());
      optimizer.step();
      schedule.step();
    }
    if (world.rank() == 0)
      std::printf("epoch %d of %d, on %d ranks\n", static_cast<int>(batcher.epoch()), epochs, world.size());
    std::fflush(stdout);
  }
  if (world.rank() == 0)
    std::printf("test accuracy: %.4f\n", network.accuracy(load_fashion_mnist(folder, "t10k").to(device)));
}

}  // namespace

int main(int count, char** arguments) {
  std::string folder = fashion_mnist_folder;
  std::string device = "cpu";
  int epochs = 2;
  CLI::App command("Trains a convolutional network on Fashion-MNIST, on every rank of an MPI job.", "train_mpi");
  command.add_option("--data", folder, "The folder with the four IDX files")->capture_default_str();
  command.add_option("--device", device, "Where to train, such as cuda or opencl:1")->capture_default_str();
  command.add_option("--epochs", epochs, "Passes over the training set")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  return run_command(command, count, arguments, [&] { train_together(folder, epochs, device); });
}
