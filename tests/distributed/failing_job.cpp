// A training job in which one rank fails in the way that the first argument names; failing_job.cmake launches it. With
// "verify" it checks instead that the checkpoint is whole, and with "own_mpi" it starts and stops MPI itself.

#include <mpi.h>
#include <sys/resource.h>
#include <tenslet/checkpoint.h>
#include <tenslet/distributed.h>
#include <tenslet/schedules.h>

#include <csignal>
#include <iostream>
#include <string>

#include "support/perceptron.h"

namespace {

namespace tl = tenslet;

constexpr std::int64_t failing_step = 3;

struct Job {
  std::vector<tl::CheckpointPart> parts() { return {{"model", net}, {"optimizer", optimizer}, {"schedule", schedule}}; }

  void compute_gradients() {
    optimizer.zero_grad();
    net.loss(data[0], data[1]).backward();
  }

  void update() {
    optimizer.step();
    schedule.step();
  }

  tl::TensorList data = tl::testing::samples(8);
  tl::testing::Perceptron net{1};
  tl::optim::Adam optimizer{net.parameters()};
  tl::optim::lr_scheduler::ExponentialLR schedule{optimizer, {.gamma = 0.9}};
};

void train(const std::string& failure, const std::string& path) {
  tl::distributed::Communicator world;
  Job job;
  for (std::int64_t step = 0; step < 2 * failing_step; ++step) {
    if (step == failing_step && world.rank() == 1) {
      if (failure == "kill") std::raise(SIGKILL);
      if (failure == "throw") throw std::runtime_error("a bad sample");
      if (failure == "return") return;
    }
    if (step == failing_step && world.rank() == 0 && failure == "die_saving") {
      const rlimit no_core{0, 0};
      const rlimit small_files{4096, 4096};
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_FSIZE, &small_files);
      std::signal(SIGXFSZ, SIG_DFL);
    }
    job.compute_gradients();
    world.average_gradients(job.net.parameters());
    job.update();
    if (world.rank() == 0) tl::save_checkpoint(path, job.parts());
    world.barrier();
  }
}

/// Both ranks have the same batch, so their mean gradient is exactly that of one.
bool holds_the_last_whole_step(const std::string& path) {
  Job expected;
  while (expected.schedule.last_epoch() < failing_step) {
    expected.compute_gradients();
    expected.update();
  }
  Job loaded;
  tl::load_checkpoint(path, loaded.parts());
  return loaded.schedule.last_epoch() == failing_step &&
         tl::all(tl::equal(loaded.net.parameters()[0], expected.net.parameters()[0])).item<bool>();
}

bool works_inside_the_programs_mpi() {
  MPI_Init(nullptr, nullptr);
  const tl::Tensor count = tl::ones({});
  tl::distributed::Communicator().all_reduce(count);
  const tl::distributed::Communicator outlives_mpi;
  int size = 0;
  return MPI_Comm_size(MPI_COMM_WORLD, &size) == MPI_SUCCESS && MPI_Finalize() == MPI_SUCCESS && size == 2 &&
         count.item<int>() == size;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.at(1) == "own_mpi") return works_inside_the_programs_mpi() ? 0 : 1;
  if (arguments.at(1) == "verify") return holds_the_last_whole_step(arguments.at(2)) ? 0 : 1;
  try {
    train(arguments.at(1), arguments.at(2));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  // The job must fail even though no rank says so by its status.
  return 0;
}
