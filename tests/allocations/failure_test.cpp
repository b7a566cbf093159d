// Memory may run out at any allocation. The call then throws std::bad_alloc, and the library goes on working.

#include <gtest/gtest.h>
#include <tenslet/tenslet.h>

#include <filesystem>

#include "allocations/heap.h"
#include "support/networks.h"

namespace tenslet {
namespace {

/// Lets the heap run out at each allocation of a call in turn, and checks the result of the first call that is spared.
template <class Call>
void starve(Call call) {
  set_cache_limit(0);
  const auto expected = Tensor(call()).to_vector<float>();
  std::int64_t failures = 0;
  Tensor result;
  for (; !result.defined(); ++failures) {
    testing::first_refused = testing::allocations + failures;
    try {
      result = call();
    } catch (const std::bad_alloc&) {
      result = Tensor();
    }
    testing::first_refused = testing::never;
  }
  set_cache_limit(std::int64_t{1} << 30U);
  EXPECT_GT(failures, 2);
  EXPECT_EQ(result.to_vector<float>(), expected);
}

TEST(FailedAllocations, InOpsOnSeveralThreads) {
  const Tensor x = randn({300, 300});
  starve([&] { return sum(matmul(sort(x.t()), exp(x.flip(0))), 0) + cumulative_sum(x, 0).select(0, -1); });
}

TEST(FailedAllocations, InATrainingStep) {
  const Tensor inputs = randn({4, 8});
  starve([&] {
    manual_seed(0);
    nn::Linear layer(8, 3);
    optim::AdamW optimizer(layer.parameters());
    Tensor outputs = tanh(layer(inputs)) * 2;
    outputs.select(1, 0).assign(0);
    sum(square(outputs)).backward();
    optimizer.step();
    return layer.weight.detach();
  });
}

TEST(FailedAllocations, DoNotStopAGraphBeingDropped) {
  const Tensor x = ones({2}).set_requires_grad();
  const auto memory = std::make_shared<std::vector<float>>(2);
  TensorList branches;
  for (int branch = 0; branch < 1000; ++branch)
    branches.push_back(exp(x * borrow(memory->data(), {2}, {.owner = memory})));
  Tensor loss = sum(concat(branches));
  branches.clear();
  testing::first_refused = testing::allocations.load();
  loss = Tensor();
  testing::first_refused = testing::never;
  EXPECT_EQ(memory.use_count(), 1);
}

TEST(FailedAllocations, InAStepOfAnOptimizerMoveNoGroup) {
  Tensor first = ones({4}).set_requires_grad();
  Tensor second = ones({1 << 16}).set_requires_grad();
  (sum(first) + sum(second)).backward();
  optim::Adam optimizer({first}, {.lr = 0.5});
  optimizer.add_param_group({second}, {.lr = 0.5});
  empty_cache();
  testing::largest_allowed = 1 << 17;
  EXPECT_THROW(optimizer.step(), std::bad_alloc);
  testing::largest_allowed = testing::never;
  EXPECT_EQ(first.to_vector<float>(), std::vector(4, 1.0F));
  // Adam's first step is as long as its rate.
  optimizer.step();
  EXPECT_NEAR(first.to_vector<float>()[0], 0.5, 1e-6);
  EXPECT_NEAR(second.to_vector<float>()[0], 0.5, 1e-6);
}

TEST(FailedAllocations, InCompilingAndRunningAModel) {
  const TensorDict inputs{{"x", ones({1, 3, 4, 4})}};
  const auto path = std::filesystem::path(::testing::TempDir()) / "tenslet_starved.onnx";
  testing::convolutional_model().save(path);
  starve([&] { return Model::load(path).run(inputs).at("y"); });
  std::filesystem::remove(path);
}

TEST(FailedAllocations, InLoadingACheckpointLeaveEveryPartAsItWas) {
  struct Run {
    explicit Run(double lr) : optimizer(net.parameters(), {.lr = lr}) {
      sum(net((*batcher.begin())[0])).backward();
      optimizer.step();
      schedule.step();
    }
    nn::Conv2d net{2, 2, 2};
    optim::Adam optimizer;
    optim::lr_scheduler::LinearLR schedule{optimizer};
    Batcher batcher{{randn({9, 2, 2, 2})}};
    std::vector<CheckpointPart> parts{{"net", net},
                                      {"schedule", schedule},
                                      {"optimizer", optimizer},
                                      {"batcher", batcher},
                                      {"default_generator", default_generator()}};

    std::vector<std::vector<double>> values() const {
      std::vector<std::vector<double>> all;
      for (const CheckpointPart& part : parts) {
        for (const auto& entry : part.state_dict()) all.push_back(entry.second.to_vector<double>());
      }
      return all;
    }
  };
  const auto path = std::filesystem::path(::testing::TempDir()) / "tenslet_starved.safetensors";
  Run saved(1);
  saved.schedule.step();
  save_checkpoint(path, saved.parts);
  const auto expected = saved.values();

  const Run run(2);
  const auto before = run.values();
  set_cache_limit(0);
  for (std::int64_t spared = 0;; ++spared) {
    testing::first_refused = testing::allocations + spared;
    try {
      load_checkpoint(path, run.parts);
      break;
    } catch (const std::bad_alloc&) {
      testing::first_refused = testing::never;
      ASSERT_EQ(run.values(), before) << spared;
    }
  }
  testing::first_refused = testing::never;
  set_cache_limit(std::int64_t{1} << 30U);
  EXPECT_EQ(run.values(), expected);
  std::filesystem::remove(path);
}

TEST(FailedAllocations, InSavingAndLoading) {
  const auto folder = std::filesystem::path(::testing::TempDir()) / "tenslet_starved";
  std::filesystem::create_directory(folder);
  for (const char* const name : {"a.npz", "a.safetensors"}) {
    const std::filesystem::path path = folder / name;
    starve([&] {
      save(path, TensorDict{{"x", arange(6.0).flip(0)}});
      return load(path).tensors().at("x");
    });
  }
  EXPECT_EQ(std::filesystem::remove_all(folder), 3U) << "a failed save left a file behind";
}

}  // namespace
}  // namespace tenslet
