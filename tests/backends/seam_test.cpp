// The rules of docs/devices.md, on a simulated device.

#include <filesystem>

#include "backends/queued_backend.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;

class Seam : public ::testing::Test {
 protected:
  Seam() {
    backend.synchronize();
    backend.counts = {};
  }

  Tensor there(const Values& values, const Shape& shape = {-1}, DType dtype = DType::float32) const {
    return make(values, shape, dtype).to(device);
  }

  QueuedBackend& backend = QueuedBackend::get();
  Device device = backend.device();
};

std::int64_t fallbacks_of(const std::string& op) { return cpu_fallbacks()[op]; }

TEST_F(Seam, NamesDevices) {
  std::vector<Device> listed = devices();
  std::erase(listed, Target::cuda);
  EXPECT_EQ(listed, (std::vector<Device>{"cpu", "opencl", "opencl:1"}));
  EXPECT_EQ(to_string(device), "opencl:0");
  EXPECT_EQ(device.name(), "queued");
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:256", "cuda:0x", "cpu "})
    EXPECT_THROW(Device{text}, ArgumentError) << text;
  for (const Device missing : {"cuda:31", "opencl:2", "opencl:200", "cpu:1"}) {
    EXPECT_TRUE(throws<ArgumentError>([&] { ones({2}).to(missing); }, to_string(missing)));
    EXPECT_THROW(zeros({2}, DType::float32, missing), ArgumentError);
    EXPECT_THROW(rand({2}, {.device = missing}), ArgumentError);
  }
}

TEST_F(Seam, RunsNothingUntilAValueIsRead) {
  const Tensor y = sum(there({1, 2, 3}) * 2 + ones({3}, DType::float32, device));
  EXPECT_EQ(y.device(), device);
  EXPECT_EQ(backend.counts.kernels_run + backend.counts.waits, 0);
  EXPECT_EQ(y.item<float>(), 15);
  EXPECT_EQ(backend.counts.waits, 1);
  EXPECT_EQ(backend.counts.uploads, 1);
  EXPECT_EQ(backend.counts.downloads, 1);
}

TEST_F(Seam, EveryCreatorTakesADevice) {
  const auto create = [](Device place) {
    Generator generator(3);
    const RandomOptions options{.generator = &generator, .device = place};
    return TensorList{zeros({2}, DType::int8, place),
                      full({}, 3, std::nullopt, place),
                      ones_like(empty({2}, DType::float32, place)),
                      eye(3, {.k = 1, .device = place}),
                      arange(4, std::nullopt, place),
                      linspace(0, 1, 5, {.device = place}),
                      linspace(0, 9, 5, {.dtype = DType::int32, .device = place}),
                      logspace(0, 1, 3, {.device = place}),
                      geomspace(1, 8, 4, {.device = place}),
                      randn({5}, options),
                      random::permutation(5, options)};
  };
  const TensorList expected = create("cpu");
  const TensorList actual = create(device);
  for (std::size_t index = 0; index < actual.size(); ++index) {
    EXPECT_EQ(actual[index].device(), device) << index;
    EXPECT_TRUE(agrees(actual[index].cpu(), expected[index])) << index;
  }
}

TEST_F(Seam, MovesAnyView) {
  const Tensor x = arange(24).view({2, 3, 4});
  const std::vector<Tensor (*)(const Tensor&)> views{
      [](const Tensor& t) { return t.t(); }, [](const Tensor& t) { return t.flip().slice(2, 1, 4, 2); },
      [](const Tensor& t) { return t.select(0, 1).broadcast_to({5, 3, 4}); },
      [](const Tensor& t) { return t.slice(1, 0, 0); }, [](const Tensor& t) { return t.flatten().select(0, 7); }};
  for (const auto view : views) {
    EXPECT_TRUE(agrees(view(x).to(device).cpu(), view(x)));
    EXPECT_TRUE(agrees(view(x.to(device)).to("opencl:1").cpu(), view(x)));
    EXPECT_EQ(view(x.to(device)).to_vector<double>(), view(x).to_vector<double>());
    EXPECT_EQ(view(x.to(device)).offset(), view(x).offset());
  }
}

TEST_F(Seam, WritesThroughViewsThatOverlap) {
  Tensor x = there({1, 2, 3, 4});
  x.slice(0, 1) += x.slice(0, 0, 3);
  x.assign(x.flip());
  EXPECT_TRUE(holds(x.cpu(), {4}, {7, 5, 3, 1}));
  EXPECT_FALSE(x.shares_storage(there({1, 2, 3, 4})));
}

TEST_F(Seam, RefusesMixedDevicesButTakesANumberByValue) {
  Tensor x = there({1, 2});
  EXPECT_TRUE(throws<ArgumentError>([&] { x + ones({1}); }, "opencl:0 and cpu"));
  EXPECT_TRUE(throws<ArgumentError>([&] { x + x.to("opencl:1"); }, "opencl:0 and opencl:1"));
  EXPECT_THROW(x.assign(ones({2})), ArgumentError);
  EXPECT_THROW(ones({2}).assign(x), ArgumentError);
  EXPECT_THROW(ones({}) += sum(x), ArgumentError);

  Tensor number = full({}, 3.F);
  const Tensor y = x * number;
  number.assign(100);
  EXPECT_TRUE(holds(y.cpu(), {2}, {3, 6}));
  EXPECT_EQ((full({}, 1.F) + sum(x)).device(), device);
}

TEST_F(Seam, GradientsReturnToTheirTensorsDevices) {
  const Tensor x = leaf({1, 2});
  const Tensor number = leaf({3}, {});
  sum(square(x.to(device)) * number).cpu().backward();
  EXPECT_EQ(grad_of(x).device(), Device());
  EXPECT_EQ(grad_of(number).device(), Device());
  EXPECT_TRUE(holds(grad_of(x), {2}, {6, 12}));
  EXPECT_TRUE(holds(grad_of(number), {}, {5}));
}

TEST_F(Seam, ComposedOpsFollowTheirInputs) {
  const auto compute = [](const Tensor& x) {
    const Tensor labels = argmax(x, 1);
    return TensorList{tril(x),
                      one_hot(labels),
                      bincount(labels),
                      unique_counts(labels).counts,
                      linalg::matrix_power(x, 0),
                      linalg::matrix_rank(x),
                      repeat(labels, labels),
                      F::affine_grid(x.slice(0, 0, 2).unsqueeze(0), {1, 1, 2, 2})};
  };
  const Tensor x = make({1, 5, 2, 7, 3, 4, 0, 8, 6}, {3, 3});
  const TensorList expected = compute(x);
  const TensorList actual = compute(x.to(device));
  for (std::size_t index = 0; index < actual.size(); ++index) {
    EXPECT_EQ(actual[index].device(), device) << index;
    EXPECT_TRUE(agrees(actual[index].cpu(), expected[index])) << index;
  }
}

TEST_F(Seam, AnOpWithoutAKernelRunsThroughTheCpuAndIsCounted) {
  const std::int64_t before = fallbacks_of("det");
  const Tensor result = linalg::det(there({2, 1, 0, 3}, {2, 2}));
  EXPECT_EQ(result.device(), device);
  EXPECT_EQ(result.item<float>(), 6);
  EXPECT_EQ(fallbacks_of("det"), before + 1);

  // In place, on a view with gaps, which must keep their values.
  const Tensor x = there({1, 2, 3, 4, 5});
  x.slice(0, 1, 5, 2).pow_in_place(3);
  EXPECT_TRUE(holds(x.cpu(), {5}, {1, 8, 3, 64, 5}));
  EXPECT_GT(fallbacks_of("pow"), 0);
}

TEST_F(Seam, RefusesADTypeThatTheDeviceLacks) {
  EXPECT_TRUE(throws<DTypeError>([&] { ones({2}, DType::float64).to(device); }, "opencl:0 has no float64"));
  EXPECT_THROW(there({1}).astype(DType::complex128), DTypeError);
  EXPECT_THROW(zeros({0}, DType::float64, device), DTypeError);
}

TEST_F(Seam, TheNextWaitThrowsAFault) {
  const Tensor x = there({1, 2, 3});
  const Tensor picked = take(x, there({7}, {1}, DType::int64));
  EXPECT_EQ(backend.counts.waits, 0);
  EXPECT_THROW(synchronize(), IndexError);
  EXPECT_EQ(sum(x).item<float>(), 6);
}

TEST_F(Seam, PrintsAndSavesButHandsOutNoAddress) {
  const Tensor x = there({1, 2, 3, 4}, {2, 2}).t();
  EXPECT_NE(to_string(x).find("device=opencl:0"), std::string::npos);
  const std::string path = ::testing::TempDir() + "tenslet-seam.npy";
  save(path, x);
  EXPECT_TRUE(holds(load(path).tensor(), {2, 2}, {1, 3, 2, 4}));
  std::filesystem::remove(path);
  EXPECT_TRUE(throws<ArgumentError>([&] { x.data(); }, ".cpu()"));
  EXPECT_TRUE(throws<ArgumentError>([&] { x.as_view<const float>(); }, ".cpu()"));
}

TEST_F(Seam, FreesItsMemory) {
  const std::size_t before = backend.allocations();
  {
    const Tensor x = there({1, 2}).set_requires_grad();
    sum(exp(x)).backward();
    EXPECT_THROW(empty({1 << 30}, DType::float32, device), std::bad_alloc);
  }
  EXPECT_EQ(backend.allocations(), before);
}

TEST_F(Seam, CompiledFunctionsGiveRightResults) {
  Tensor weight = there({10, 20});
  for (const bool frozen : {false, true}) {
    const auto plain = compile([](const Tensor& x) { return relu(x * 2 + 1); }, {.frozen = frozen});
    const auto moving = compile([&](const Tensor& x) { return (x + 1).to(device) * weight; }, {.frozen = frozen});
    const auto capturing = compile([&](const Tensor& /*x*/) { return weight; }, {.frozen = frozen});
    for (int round = 0; round < 3; ++round) {
      EXPECT_TRUE(holds(plain(make({1, -2})), {2}, {3, 0}));
      const Tensor result = plain(there({2, -2}));
      EXPECT_EQ(result.device(), device);
      EXPECT_TRUE(holds(result.cpu(), {2}, {5, 0}));
      EXPECT_TRUE(holds(moving(make({1, 2})).cpu(), {2}, {20, 60}));
      EXPECT_TRUE(holds(capturing(make({1, 2})).cpu(), {2}, {10, 20}));
    }
    const auto strict = compile([](const Tensor& x) { return x + 1; }, {.strict = true, .frozen = frozen});
    EXPECT_TRUE(holds(strict(weight).cpu(), {2}, {11, 21}));
    const auto refusing = compile([](const Tensor& x) { return x.cpu(); }, {.strict = true, .frozen = frozen});
    EXPECT_TRUE(throws<ArgumentError>([&] { refusing(weight); }, "another device"));
  }
}

TEST_F(Seam, AModuleMovesAndLoadsStateFromTheCpu) {
  nn::Linear layer(2, 3);
  const nn::Linear other(2, 3);
  layer.to(device).load_state_dict(other.state_dict());
  EXPECT_EQ(layer.weight.device(), device);
  EXPECT_TRUE(layer.weight.requires_grad());
  EXPECT_TRUE(agrees(layer.weight.cpu(), other.weight));
}

struct Network : nn::Module {
  Tensor forward(const Tensor& tokens) override {
    const Tensor features = relu(norm(conv(embedding(tokens).transpose(1, 2))));
    return linear(dropout(features).flatten(1));
  }

  nn::Embedding& embedding = register_module("embedding", std::make_shared<nn::Embedding>(11, 4));
  nn::Conv1d& conv = register_module("conv", std::make_shared<nn::Conv1d>(4, 6, 3));
  nn::BatchNorm1d& norm = register_module("norm", std::make_shared<nn::BatchNorm1d>(6));
  nn::Dropout& dropout = register_module("dropout", std::make_shared<nn::Dropout>(0.25));
  nn::Linear& linear = register_module("linear", std::make_shared<nn::Linear>(6 * 5, 3));
};

TEST_F(Seam, ATrainingStepWaitsOnceAndMatchesTheCpu) {
  const auto train = [&](Device place) {
    manual_seed(5);
    Network network;
    network.to(place);
    optim::AdamW optimizer(network.parameters(), {.lr = 0.01});
    TensorDict results;
    for (int step = 0; step < 3; ++step) {
      const Tensor tokens = random::integers(0, 11, {8, 7}).to(place);
      const Tensor labels = random::integers(0, 3, {8}).to(place);
      backend.counts = {};
      optimizer.zero_grad();
      const Tensor loss = F::cross_entropy(network(tokens), labels);
      loss.backward();
      nn::utils::clip_grad_norm_(network.parameters(), 0.1);
      optimizer.step();
      EXPECT_EQ(backend.counts.waits, 0);
      results["loss " + std::to_string(step)] = full({}, loss.item<float>());
      EXPECT_EQ(backend.counts.waits, place == device ? 1 : 0);
      EXPECT_EQ(backend.counts.uploads, 0);
    }
    for (const auto& [name, tensor] : network.state_dict()) {
      EXPECT_EQ(tensor.device(), place) << name;
      results[name] = tensor.cpu();
    }
    return results;
  };
  const auto fallbacks = cpu_fallbacks();
  const TensorDict actual = train(device);
  for (const auto& [name, expected] : train("cpu")) EXPECT_TRUE(agrees(actual.at(name), expected)) << name;
  EXPECT_EQ(cpu_fallbacks(), fallbacks);
}

}  // namespace
}  // namespace tenslet::testing
