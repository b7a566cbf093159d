#include <sys/resource.h>
#include <sys/wait.h>
#include <tenslet/batcher.h>
#include <tenslet/checkpoint.h>
#include <tenslet/schedules.h>
#include <unistd.h>

#include <csignal>

#include "support/checks.h"
#include "support/perceptron.h"

namespace tenslet::testing {
namespace {

namespace schedules = optim::lr_scheduler;

class Checkpoint : public ::testing::Test {
 protected:
  Checkpoint() { std::filesystem::create_directories(folder); }
  ~Checkpoint() override { std::filesystem::remove_all(folder); }

  const std::filesystem::path folder = ::testing::TempDir() + "tenslet_checkpoint_" + std::to_string(getpid());
  const std::filesystem::path path = folder / "run.safetensors";
  Settings settings;
};

/// A training run that draws from two generators, and steps one schedule by batches and another by epochs.
struct Training {
  explicit Training(std::uint64_t seed)
      : net(seed), noise(seed), batcher(samples(90), {.batch_size = 20, .seed = seed}) {
    manual_seed(seed);
  }

  std::vector<CheckpointPart> parts() {
    return {{"model", net},   {"optimizer", optimizer}, {"schedule", schedule},
            {"decay", decay}, {"batcher", batcher},     {"generator", noise}};
  }

  void finish(const std::function<void()>& after_step = [] {}) {
    while (batcher.epoch() < 3) {
      for (const TensorList& batch : batcher) {
        const Tensor kept = greater(rand(batch[0].shape()), 0.2);
        optimizer.zero_grad();
        net.loss(batch[0] * kept + randn(batch[0].shape(), {.generator = &noise}) * 0.01, batch[1]).backward();
        nn::utils::clip_grad_norm_(net.parameters(), 0.5);
        optimizer.step();
        schedule.step();
        after_step();
      }
      decay.step();
    }
  }

  Perceptron net;
  Generator noise;
  Batcher batcher;
  optim::AdamW optimizer{net.parameters(), {.lr = 0.01}};
  schedules::CosineAnnealingLR schedule{optimizer, {.T_max = 20}};
  schedules::ExponentialLR decay{optimizer, {.gamma = 0.5}};
};

/// The signal that ends a child process, or 0.
int signal_that_ends(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    [&]() noexcept { work(); }();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

AssertionResult same_state(const TensorDict& actual, const TensorDict& expected) {
  if (actual.size() != expected.size()) return AssertionFailure() << "got " << actual.size() << " keys";
  for (const auto& [key, tensor] : expected) {
    if (!all(equal(actual.at(key), tensor)).item<bool>()) return AssertionFailure() << key << " differs";
  }
  return AssertionSuccess();
}

TEST_F(Checkpoint, AKilledRunResumesToTheSameBitsAtAnotherThreadCount) {
  set_num_threads(1);
  Training whole(1);
  whole.finish();

  // An epoch has five batches, so one checkpoint is in its middle, and the other follows its last batch.
  for (const std::int64_t saved_step : {7, 10}) {
    const auto train_until_killed = [&] {
      set_num_threads(2);
      Training killed(1);
      killed.finish([&] {
        if (killed.schedule.last_epoch() == saved_step) save_checkpoint(path, killed.parts());
        if (killed.schedule.last_epoch() == saved_step + 2) raise(SIGKILL);
      });
    };
    ASSERT_EQ(signal_that_ends(train_until_killed), SIGKILL);

    set_num_threads(3);
    Training resumed(2);
    load_checkpoint(path, resumed.parts());
    EXPECT_EQ(resumed.schedule.last_epoch(), saved_step);
    resumed.finish();
    EXPECT_TRUE(same_state(resumed.net.state_dict(), whole.net.state_dict()));
    EXPECT_TRUE(same_state(resumed.optimizer.state_dict(), whole.optimizer.state_dict()));
  }
}

TEST_F(Checkpoint, AProcessThatDiesWhileSavingLeavesTheOldOne) {
  Perceptron old(1);
  save_checkpoint(path, {{"model", old}});
  Perceptron net(2);
  const auto save_past_a_limit = [&] {
    const rlimit no_core{0, 0};
    const rlimit small_files{4096, 4096};
    setrlimit(RLIMIT_CORE, &no_core);
    setrlimit(RLIMIT_FSIZE, &small_files);
    std::signal(SIGXFSZ, SIG_DFL);
    save_checkpoint(path, {{"model", net}});
  };
  ASSERT_EQ(signal_that_ends(save_past_a_limit), SIGXFSZ);
  load_checkpoint(path, {{"model", net}});
  EXPECT_TRUE(same_state(net.state_dict(), old.state_dict()));
}

TEST_F(Checkpoint, OnePartLoadsAloneAndLeavesTheDefaultGenerator) {
  Training run(1);
  save_checkpoint(path, run.parts(), {.metadata = {{"note", "first"}}});
  Perceptron net(2);
  manual_seed(9);
  EXPECT_EQ(load_checkpoint(path, {{"model", net}}), (Metadata{{"note", "first"}}));
  EXPECT_TRUE(same_state(net.state_dict(), run.net.state_dict()));
  EXPECT_EQ(default_generator().seed(), 9);
  load_checkpoint(path, {{"default_generator", default_generator()}});
  EXPECT_EQ(default_generator().seed(), 1);
}

TEST_F(Checkpoint, AMisfitListsEveryFaultAndChangesNothing) {
  Training run(1);
  run.finish();
  save_checkpoint(path, run.parts());
  TensorDict tensors = load(path);
  tensors.erase("optimizer.state.1.exp_avg");
  tensors["optimizer.state.0.exp_avg_sq"] = zeros({2});
  tensors["schedule.T_min"] = zeros({});
  tensors["batcher.order"] = zeros({90}, DType::int64);
  tensors["generator.seed"] = zeros({});
  save(path, tensors, {.metadata = load_metadata(path)});

  Training other(2);
  for (const char* words :
       {"part 'optimizer': AdamW", "missing key 'state.1.exp_avg'", "unexpected key 'T_min'",
        "misshapen key 'state.0.exp_avg_sq': expected float32 of shape [64, 600], got float32 of shape [2]",
        "'order': expected each sample once", "misshapen key 'seed'"}) {
    EXPECT_ERROR(ArgumentError, words, load_checkpoint(path, other.parts()));
  }
  EXPECT_ERROR(ArgumentError, "part 'net' is missing", load_checkpoint(path, {{"net", other.net}}));
  EXPECT_EQ(default_generator().seed(), 2);
  EXPECT_TRUE(same_state(other.net.state_dict(), Perceptron(2).state_dict()));
  EXPECT_EQ(other.decay.last_epoch(), 0);
}

TEST_F(Checkpoint, APartThatThrowsLeavesAllAsTheyWere) {
  struct Failing : nn::Linear {
    Failing() : Linear(2, 2) {}
    void load_state_dict(const TensorDict& /*state*/) { throw std::runtime_error("refused"); }
  } failing;
  const auto with_failing = [&](Training& run) {
    std::vector<CheckpointPart> parts = run.parts();
    parts.emplace_back("failing", failing);
    return parts;
  };
  Training saved(1);
  saved.finish();
  save_checkpoint(path, with_failing(saved));

  Training run(2);
  save_checkpoint(folder / "before", run.parts());
  EXPECT_THROW(load_checkpoint(path, with_failing(run)), std::runtime_error);
  save_checkpoint(folder / "after", run.parts());
  EXPECT_TRUE(same_state(load(folder / "after"), load(folder / "before")));
}

TEST_F(Checkpoint, RefusesOtherFilesAndBadNames) {
  Generator generator(0);
  save(path, {{"weight", ones({2})}});
  EXPECT_ERROR(FormatError, "not a checkpoint", load_checkpoint(path, {{"generator", generator}}));
  save(path, {{"weight", ones({2})}}, {.metadata = {{"tenslet_checkpoint_version", "2"}}});
  EXPECT_ERROR(FormatError, "got version 2, which needs a newer", load_checkpoint(path, {{"generator", generator}}));
  save(folder / "x.npy", ones({2}));
  EXPECT_ERROR(FormatError, "not a checkpoint", load_checkpoint(folder / "x.npy", {{"generator", generator}}));
  EXPECT_ERROR(IoError, "load_checkpoint", load_checkpoint(folder / "absent", {{"generator", generator}}));
  EXPECT_ERROR(ArgumentError, "no dot or comma", save_checkpoint(path, {{"a.b", generator}}));
  EXPECT_ERROR(ArgumentError, "'a' twice", save_checkpoint(path, {{"a", generator}, {"a", generator}}));
  EXPECT_ERROR(ArgumentError, "tenslet_", save_checkpoint(path, {{"a", generator}}, {{{"tenslet_x", ""}}}));
}

}  // namespace
}  // namespace tenslet::testing
