#include <tenslet/nn/init.h>
#include <tenslet/nn/layers.h>
#include <tenslet/nn/recurrent.h>
#include <tenslet/nn/transformer.h>
#include <tenslet/optim.h>

#include <cmath>
#include <memory>
#include <type_traits>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

using Names = std::vector<std::string>;

template <class Pairs>
Names names_of(const Pairs& pairs) {
  Names names;
  names.reserve(pairs.size());
  for (const auto& pair : pairs) names.push_back(pair.first);
  return names;
}

TensorDict snapshot(const nn::Module& module) {
  TensorDict copies;
  for (const auto& [key, value] : module.state_dict()) copies[key] = value.copy();
  return copies;
}

struct Net : nn::Module {
  nn::Linear& first = add<nn::Linear>("first", 2, 3);
  nn::BatchNorm1d& norm = add<nn::BatchNorm1d>("norm", 3);
  nn::Linear& last = add("last", nn::Linear(3, 2, {.bias = false}));
  Tensor& count = register_buffer("count", zeros({}, DType::int32));
  Tensor& gain = register_parameter("gain", ones({2}));
  Tensor& cache = register_buffer("cache", zeros({4}), {.persistent = false});

  Tensor forward(const Tensor& x) override { return gain * last(norm(first(x))); }
};

static_assert(std::is_move_constructible_v<Net> && !std::is_copy_constructible_v<Net>);

TEST(Module, ListsWhatIsRegisteredInOrder) {
  Net net;
  EXPECT_EQ(names_of(net.named_parameters()),
            (Names{"gain", "first.weight", "first.bias", "norm.weight", "norm.bias", "last.weight"}));
  EXPECT_EQ(names_of(net.named_buffers()),
            (Names{"count", "cache", "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"}));
  EXPECT_EQ(names_of(net.state_dict()),
            (Names{"gain", "count", "first.weight", "first.bias", "norm.weight", "norm.bias", "norm.running_mean",
                   "norm.running_var", "norm.num_batches_tracked", "last.weight"}));
  EXPECT_EQ(names_of(net.named_modules()), (Names{"", "first", "norm", "last"}));
  EXPECT_EQ(net.children(), (std::vector<nn::Module*>{&net.first, &net.norm, &net.last}));
  EXPECT_EQ(net.parameters()[1].id(), net.first.weight.id());
  EXPECT_EQ(&net.get_parameter("first.bias"), &net.first.bias);
  const Tensor saved = net.state_dict().at("gain");
  EXPECT_TRUE(saved.shares_storage(net.gain) && !saved.requires_grad());
}

TEST(Module, SurvivesAMoveOnBothSides) {
  const Tensor x = randn({4, 2});
  auto source = std::make_unique<Net>();
  const Tensor expected = (*source)(x);
  Net moved(std::move(*source));
  source.reset();
  EXPECT_TRUE(agrees(moved(x), expected));
  {
    const nn::Sequential holder{std::move(moved)};
    EXPECT_EQ(holder.parameters().size(), 6U);
  }
  EXPECT_TRUE(agrees(moved(x), expected));  // NOLINT(bugprone-use-after-move)
}

TEST(Module, SharedModulesAndTiedWeightsAreListedOnceAndSavedTwice) {
  const auto shared = std::make_shared<nn::Linear>(2, 2);
  nn::Sequential net{shared, nn::Tanh(), shared, nn::Linear(2, 2, {.bias = false})};
  net.at<nn::Linear>(-1).weight = shared->weight;
  EXPECT_EQ(names_of(net.named_parameters()), (Names{"0.weight", "0.bias"}));
  EXPECT_EQ(names_of(net.state_dict()), (Names{"0.weight", "0.bias", "2.weight", "2.bias", "3.weight"}));
  EXPECT_EQ(names_of(net.named_children()), (Names{"0", "1", "3"}));
  const Tensor x = randn({3, 2});
  EXPECT_TRUE(agrees(net(x), matmul((*shared)(tanh((*shared)(x))), shared->weight.t()), 1e-6));

  net(x).backward();
  const Tensor gradient = grad_of(shared->weight);
  net.to(DType::float64);
  EXPECT_EQ(net.at<nn::Linear>(3).weight.id(), shared->weight.id());
  EXPECT_TRUE(agrees(grad_of(shared->weight), gradient.astype(DType::float64)));
}

TEST(Module, ConversionKeepsIntegersFrozenParametersAndMemoryOrder) {
  Net net;
  net.first.requires_grad_(false);
  net.to(DType::bfloat16);
  EXPECT_EQ(net.cache.dtype(), DType::bfloat16);
  EXPECT_EQ(net.norm.num_batches_tracked.dtype(), DType::int64);
  EXPECT_TRUE(!net.first.weight.requires_grad() && net.last.weight.requires_grad() && net.last.weight.is_leaf());
  EXPECT_ERROR(DTypeError, "to: expected a floating dtype", net.to(DType::int32));

  nn::Conv2d conv(3, 4, {2, 5});
  conv.to(DType::float64);
  EXPECT_EQ(conv.weight.strides(), (Strides{1, 4, 60, 12}));
}

TEST(Module, AnOptimizerFollowsAConversionWithItsRunningState) {
  nn::Linear layer(1, 1, {.bias = false});
  nn::init::zeros_(layer.weight);
  optim::SGD optimizer(layer.parameters(), {.lr = 1, .momentum = 0.5});
  for (const auto& [dtype, expected] : {std::pair{DType::float32, -1.0}, std::pair{DType::float64, -2.5}}) {
    layer.to(dtype);
    optimizer.zero_grad();
    layer(ones({1}, dtype)).backward();
    optimizer.step();
    EXPECT_EQ(layer.weight.item<double>(), expected);
  }
  EXPECT_EQ(optimizer.state_dict().at("state.0.momentum_buffer").dtype(), DType::float64);
}

TEST(Module, AConvolutionsOptionsCanBeSet) {
  nn::Conv2d conv(1, 1, 1);
  conv.stride = {2, 3};
  conv.padding = 1;
  EXPECT_EQ(conv(ones({1, 4, 4})).shape(), (Shape{1, 3, 2}));
}

// tests/python/test_modules.py holds Python's layers to the same numbers.
TEST(Module, ASeedGivesTheWeightsOfPythonsLayers) {
  const auto fingerprint = [](const nn::Module& module) {
    TensorDict tensors = module.state_dict();
    tensors["next draw"] = rand({1});
    double sum = 0;
    int index = 0;
    for (const auto& [key, tensor] : tensors) {
      for (const double value : tensor.astype(DType::float64).to_vector<double>()) sum += value * std::cos(index++);
    }
    manual_seed(5);
    return sum;
  };
  manual_seed(5);
  EXPECT_NEAR(fingerprint(nn::Conv2d(4, 2, {2, 3}, {.groups = 2})), 0.19420732, 1e-5);
  EXPECT_NEAR(fingerprint(nn::GRU(2, 3, {.dtype = DType::float64})), 1.34195447, 1e-5);
  EXPECT_NEAR(fingerprint(nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 3})), 7.83881781, 1e-5);
}

TEST(Module, LoadsInPlaceAndConverts) {
  Net net;
  Net other;
  other.to(DType::float64);
  other(randn({4, 2}, {DType::float64}));
  const Tensor weight = net.first.weight;
  net.load_state_dict(other.state_dict());
  EXPECT_EQ(net.first.weight.id(), weight.id());
  EXPECT_TRUE(agrees(weight, other.first.weight.astype(DType::float32)));
  EXPECT_TRUE(holds(net.norm.num_batches_tracked, {}, {1}));
}

TEST(Module, LoadsItsOwnTensorsSwapped) {
  nn::Sequential net{nn::Linear(2, 2, {.bias = false}), nn::Linear(2, 2, {.bias = false})};
  const TensorDict before = snapshot(net);
  const TensorDict own = net.state_dict();
  net.load_state_dict({{"0.weight", own.at("1.weight")}, {"1.weight", own.at("0.weight")}});
  EXPECT_TRUE(agrees(own.at("0.weight"), before.at("1.weight")));
  EXPECT_TRUE(agrees(own.at("1.weight"), before.at("0.weight")));
}

TEST(Module, ARefusedLoadListsEveryFaultAndChangesNothing) {
  Net net;
  const TensorDict before = snapshot(net);
  TensorDict tensors = snapshot(Net());
  tensors.erase("gain");
  tensors.erase("norm.bias");
  tensors["extra"] = tensors["cache"] = ones({4});
  tensors["first.bias"] = ones({1});
  tensors["last.weight"] = ones({3, 2});
  tensors["count"] = ones({});
  const std::string misfits =
      "\n  misshapen: first.bias (expected [3], got [1]), last.weight (expected [2, 3], got [3, 2])"
      "\n  of another kind of dtype: count (expected int32, got float32)";
  const std::string all = "\n  missing: gain, norm.bias\n  unexpected: cache, extra" + misfits;
  EXPECT_ERROR(ArgumentError, all, net.load_state_dict(tensors));
  EXPECT_ERROR(ArgumentError, all, net.check_state_dict(tensors));
  EXPECT_ERROR(ArgumentError, "module" + misfits, net.load_state_dict(tensors, {.strict = false}));
  net.check_state_dict(snapshot(Net()));

  net.last.weight = net.last.weight.detach().select(0, 0).broadcast_to({2, 3});
  EXPECT_ERROR(ShapeError, "load_state_dict: last.weight", net.load_state_dict(snapshot(Net())));
  for (const auto& [key, value] : net.state_dict()) EXPECT_TRUE(key == "last.weight" || agrees(value, before.at(key)));

  const auto keys = net.load_state_dict({{"gain", zeros({2})}, {"extra", ones({})}}, {.strict = false});
  EXPECT_EQ(keys.missing_keys.size(), before.size() - 2);  // All but the gain and the count of batches.
  EXPECT_EQ(keys.unexpected_keys, Names{"extra"});
  EXPECT_TRUE(holds(net.gain, {2}, {0, 0}));
}

TEST(Module, ModesGradientsAndFreezingReachTheChildren) {
  Net net;
  EXPECT_TRUE(net.norm.training());
  net.eval();
  EXPECT_FALSE(net.norm.training());
  net.first.requires_grad_(false);
  net(ones({1, 2})).backward();
  EXPECT_TRUE(net.last.weight.grad() && !net.first.weight.grad());
  net.zero_grad(false);
  EXPECT_TRUE(!any(*net.last.weight.grad() != 0).item<bool>() && !net.first.weight.grad());
  net.zero_grad();
  EXPECT_FALSE(net.last.weight.grad());
  EXPECT_TRUE(net.train().training() && net.norm.training());
}

TEST(Module, RefusesBadRegistrations) {
  const auto net = std::make_shared<Net>();
  EXPECT_ERROR(ArgumentError, "\"first\", which is taken", net->register_parameter("first", ones({1})));
  EXPECT_ERROR(ArgumentError, "\"gain\", which is taken", net->add("gain", nn::ReLU()));
  EXPECT_ERROR(ArgumentError, "has no dot", net->register_buffer("a.b", ones({1})));
  EXPECT_ERROR(AutogradError, "expected a leaf", net->register_parameter("twice", 2 * net->gain));
  EXPECT_ERROR(DTypeError, "got int64", net->register_parameter("whole", arange(3)));
  EXPECT_ERROR(ArgumentError, "null pointer", net->register_module("none", std::shared_ptr<Net>()));
  EXPECT_ERROR(ArgumentError, "that it holds", net->first.register_module("parent", net));
  EXPECT_ERROR(ArgumentError, "to be a Conv2d, got a Linear", net->get_submodule<nn::Conv2d>("first"));
  EXPECT_ERROR(ArgumentError, "Net has no module \"first.x\"", net->get_submodule("first.x"));
  EXPECT_ERROR(ArgumentError, "no parameter \"count\"", net->get_parameter("count"));
  EXPECT_ERROR(ArgumentError, "ModuleList does not define", nn::ModuleList()(ones({1})));
  EXPECT_ERROR(IndexError, "index 1 is out of range", nn::ModuleList{nn::ReLU()}[1]);
}

TEST(Module, PrintsItsTree) {
  nn::Sequential net{nn::Conv2d(1, 8, 3, {.padding = 1, .bias = false}),
                     nn::Sequential{nn::ReLU(), nn::MaxPool2d(2), nn::Flatten()}};
  net.add("head", nn::Linear(8, 2));
  EXPECT_EQ(to_string(net), R"(Sequential(
  (0): Conv2d(1, 8, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1), bias=False)
  (1): Sequential(
    (0): ReLU()
    (1): MaxPool2d(kernel_size=2, stride=2, padding=0, dilation=1, ceil_mode=False)
    (2): Flatten(start_axis=1, end_axis=-1)
  )
  (head): Linear(in_features=8, out_features=2, bias=True)
))");
}

TEST(Init, FillsParametersAndViewsWhateverTheirStrides) {
  Generator first(5);
  Generator second(5);
  const Tensor rows = nn::init::kaiming_normal_(empty({4, 6}).set_requires_grad(), {.generator = &first});
  EXPECT_TRUE(agrees(nn::init::kaiming_normal_(empty({6, 4}).t(), {.generator = &second}), rows));
  nn::init::constant_(rows.select(0, 1), 3);
  EXPECT_TRUE(rows.is_leaf() && holds(rows.select(0, 1), {6}, Values(6, 3)));
  EXPECT_EQ(nn::init::xavier_uniform_(empty({0, 0})).size(), 0);
  EXPECT_ERROR(ShapeError, "xavier_normal_: expected at least 2 axes", nn::init::xavier_normal_(empty({3})));
  EXPECT_ERROR(DTypeError, "uniform_: expected a floating dtype", nn::init::uniform_(arange(3)));
}

}  // namespace
}  // namespace tenslet::testing
