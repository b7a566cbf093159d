// tests/python/test_optim.py checks the arithmetic against NumPy, and the schedules against their formulas.

#include <tenslet/batcher.h>
#include <tenslet/schedules.h>

#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

namespace schedules = optim::lr_scheduler;

constexpr std::array writable_layouts{Layout::contiguous, Layout::transposed, Layout::reversed, Layout::stepped,
                                      Layout::inset};

/// A leaf of its own, with the same strides and values.
Tensor trained(const Tensor& values) { return values.detach().set_requires_grad(); }

bool same_bits(const Tensor& first, const Tensor& second) {
  const Tensor left = first.detach().copy();
  const Tensor right = second.detach().copy();
  return std::memcmp(left.data(), right.data(), static_cast<std::size_t>(left.size() * itemsize(left.dtype()))) == 0;
}

TEST(Optimizer, GivesTheSameBitsForEveryLayoutAndThreadCount) {
  const Settings settings;
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float64}) {
    TensorList awkward;
    TensorList plain;
    for (const Layout layout : writable_layouts) {
      for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{37}, Shape{5, 7, 3, 3}, Shape{150, 131}}) {
        awkward.push_back(trained(random_tensor(shape, dtype, layout, {}, random)));
        plain.push_back(trained(awkward.back().detach().copy()));
      }
    }
    optim::AdamW first(awkward, {.lr = 0.1, .amsgrad = true});
    optim::AdamW second(plain, {.lr = 0.1, .amsgrad = true});
    for (std::size_t step = 0; step < 2; ++step) {
      for (std::size_t index = 0; index < plain.size(); ++index) {
        const Layout layout = all_layouts[(index + 3 * step) % all_layouts.size()];
        awkward[index].set_grad(random_tensor(plain[index].shape(), dtype, layout, {}, random));
        plain[index].set_grad(awkward[index].grad()->copy());
      }
      set_num_threads(3);
      first.step();
      set_num_threads(1);
      second.step();
    }
    for (std::size_t index = 0; index < plain.size(); ++index)
      EXPECT_TRUE(same_bits(awkward[index], plain[index])) << dtype << awkward[index].strides();
  }
}

TEST(Optimizer, ReferenceKernelsWorkInPlace) {
  const Settings settings;
  Tensor weight = leaf({1, 2});
  optim::SGD optimizer({weight}, {.lr = 0.5, .momentum = 0.5});
  KernelRegistry::global().prefer("reference");
  weight.set_grad(make({2, 4}));
  optimizer.step();
  optimizer.step();
  EXPECT_TRUE(holds(weight, {2}, {-1.5, -3}));
}

TEST(Optimizer, KeepsWideStateInTheParametersOrder) {
  Tensor weight = trained(ones({4, 3, 3, 8}, DType::float16).permute({0, 3, 1, 2}));
  optim::Adam optimizer({weight});
  weight.set_grad(ones(weight.shape(), DType::float16));
  optimizer.step();
  optimizer.load_state_dict(optimizer.state_dict());
  const Tensor mean = optimizer.state_dict().at("state.0.exp_avg");
  EXPECT_EQ(mean.dtype(), DType::float32);
  EXPECT_EQ(mean.strides(), weight.strides());
}

TEST(Optimizer, FlushesSubnormalStateButNotTheProgramsOwn) {
  Tensor weight = leaf({1});
  optim::SGD optimizer({weight}, {.momentum = 0.9});
  weight.set_grad(make({1.2e-38}));
  optimizer.step();
  optimizer.zero_grad(false);
  optimizer.step();
  EXPECT_TRUE(holds(optimizer.state_dict().at("state.0.momentum_buffer"), {1}, {0}));
  EXPECT_TRUE(holds(make({0x1p-126}) * 0.5, {1}, {0x1p-127}));
}

TEST(Optimizer, UpdatesParametersThatShareMemoryInTurn) {
  const Settings settings;
  set_num_threads(2);
  const Tensor memory = zeros({100000});
  TensorList parameters{trained(memory), trained(memory.flip())};
  optim::SGD optimizer(parameters, {.lr = 1});
  for (Tensor& parameter : parameters) parameter.set_grad(ones_like(memory));
  optimizer.step();
  EXPECT_TRUE(all(equal(memory, -2)).item<bool>());

  Tensor weight = leaf({1, 2, 3});
  weight.set_grad(weight.detach().flip());
  optim::SGD({weight}, {.lr = 1}).step();
  EXPECT_TRUE(holds(weight, {3}, {-2, 0, 2}));
}

TEST(Optimizer, StepInvalidatesSavedValues) {
  Tensor weight = leaf({1, 2});
  const Tensor loss = sum(weight * weight);
  weight.set_grad(make({1, 1}));
  optim::SGD({weight}).step();
  EXPECT_THROW(loss.backward(), AutogradError);
}

TEST(Optimizer, GroupsHaveTheirOwnOptions) {
  TensorList weights{leaf({1}), leaf({1})};
  optim::AdamW optimizer({weights[0]}, {.lr = 0.5, .weight_decay = 0});
  optimizer.add_param_group({weights[1]}, {.lr = 0.25, .weight_decay = 1});
  for (Tensor& weight : weights) weight.set_grad(make({0}));
  optimizer.step();
  EXPECT_TRUE(holds(concat(weights), {2}, {1, 0.75}));

  optimizer.set_lr(2, 1);
  EXPECT_EQ(optimizer.lr(), 0.5);
  EXPECT_EQ(optimizer.options(1).lr, 2);
  optimizer.set_options({.betas = {0.5, 0.75}}, 1);
  EXPECT_EQ(optimizer.options(1).betas[1], 0.75);
  EXPECT_EQ(optimizer.params(1)[0].id(), weights[1].id());
}

TEST(Optimizer, RefusesBadArguments) {
  const Tensor weight = leaf({1, 2});
  EXPECT_ERROR(ArgumentError, "SGD: expected at least one parameter", optim::SGD(TensorList{}));
  EXPECT_ERROR(ArgumentError, "Adam: expected distinct", optim::Adam({weight, weight}));
  EXPECT_ERROR(ArgumentError, "undefined", optim::Adam({Tensor()}));
  EXPECT_ERROR(DTypeError, "floating, got int64", optim::Adam({arange(3)}));
  EXPECT_ERROR(AutogradError, "leaf", optim::Adam({weight * 2}));
  EXPECT_ERROR(ShapeError, "overlap", optim::Adam({ones({1}).broadcast_to({3})}));
  EXPECT_ERROR(ArgumentError, "lr of at least 0, got nan", optim::AdamW({weight}, {.lr = NAN}));
  EXPECT_ERROR(ArgumentError, "betas", optim::Adam({weight}, {.betas = {0.9, 1}}));
  EXPECT_ERROR(ArgumentError, "nesterov", optim::SGD({weight}, {.nesterov = true}));
  EXPECT_ERROR(IndexError, "group below 1, got 1", optim::SGD({weight}).lr(1));
}

TEST(Schedule, WarmsUpAndOutlivesItsOptimizersHandle) {
  schedules::LRScheduler schedule = [] {
    const optim::SGD optimizer({leaf({1})}, {.lr = 8});
    return schedules::SequentialLR(optimizer,
                                   {schedules::LinearLR(optimizer, {.start_factor = 0.25, .total_iters = 3}),
                                    schedules::StepLR(optimizer, {.step_size = 2, .gamma = 0.5})},
                                   {.milestones = {2}});
  }();
  for (const double expected : {2, 4, 8, 8, 4, 4, 2}) {
    EXPECT_DOUBLE_EQ(schedule.get_last_lr()[0], expected) << schedule.last_epoch();
    schedule.step();
  }
}

TEST(Schedule, AFailedStepChangesNothing) {
  optim::SGD optimizer({leaf({1})}, {.lr = 1});
  optimizer.add_param_group({leaf({1})}, {.lr = 1});
  const auto falling = [](std::int64_t epoch) { return 1 - 2 * static_cast<double>(epoch); };
  const auto rising = [](std::int64_t epoch) { return 1 + static_cast<double>(epoch); };
  schedules::LambdaLR schedule(optimizer, {rising, falling});
  EXPECT_ERROR(ArgumentError, "LambdaLR: expected a finite lr of at least 0, got -1", schedule.step());
  EXPECT_EQ(schedule.get_last_lr(), (Values{1, 1}));
  EXPECT_EQ(schedule.last_epoch(), 0);
  EXPECT_ERROR(ArgumentError, "one for each of 2 groups, got 3",
               schedules::OneCycleLR(optimizer, {.max_lr = {1, 2, 3}, .total_steps = 5}));
  EXPECT_ERROR(ArgumentError, "max_lr", schedules::OneCycleLR(optimizer, {.total_steps = 5}));
}

TEST(Schedule, ResumesWhenMadeAfterItsOptimizerIsLoaded) {
  const schedules::LinearLROptions options{.start_factor = 0.25, .total_iters = 3};
  const optim::SGD saved({leaf({1})}, {.lr = 8});
  schedules::LinearLR unbroken(saved, options);
  unbroken.step();
  optim::SGD optimizer({leaf({1})});
  optimizer.load_state_dict(saved.state_dict());
  schedules::LinearLR schedule(optimizer, options);
  schedule.load_state_dict(unbroken.state_dict());
  for (const double expected : {4, 6, 8, 8}) {
    EXPECT_DOUBLE_EQ(optimizer.lr(), expected);
    schedule.step();
  }
}

Tensor looped(Batcher& batcher) {
  TensorList batches;
  for (const TensorList& batch : batcher) batches.push_back(batch[0]);
  return concat(batches);
}

TEST(Batcher, ALoopIsAWholeEpochOrTheRestOfALoadedOne) {
  Batcher batcher({arange(5), arange(10).view({5, 2})}, {.batch_size = 2, .shuffle = false});
  EXPECT_EQ(batcher.size(), 3);
  EXPECT_TRUE(holds(batcher.next()->back(), {2, 2}, {0, 1, 2, 3}));
  const TensorDict state = batcher.state_dict();
  EXPECT_TRUE(holds(looped(batcher), {5}, {0, 1, 2, 3, 4}));
  EXPECT_EQ(batcher.epoch(), 1);
  EXPECT_EQ(batcher.position(), 0);

  batcher.load_state_dict(state);
  EXPECT_TRUE(holds((*batcher.begin())[0], {2}, {2, 3}));
  EXPECT_TRUE(holds(looped(batcher), {3}, {2, 3, 4}));
}

TEST(Batcher, FollowsTheDefaultGeneratorWithNoSeed) {
  const auto order = [](std::uint64_t seed) {
    manual_seed(seed);
    Batcher batcher({arange(20)});
    return looped(batcher).to_vector<std::int64_t>();
  };
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

}  // namespace
}  // namespace tenslet::testing
