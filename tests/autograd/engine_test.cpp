#include <algorithm>
#include <thread>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

TEST(Backward, StartsFromOnesAndAccumulates) {
  Tensor x = leaf({1, 2});
  (x * x).backward();
  EXPECT_TRUE(holds(grad_of(x), {2}, {2, 4}));
  (x * 3).backward(make({1, 10}));
  EXPECT_TRUE(holds(grad_of(x), {2}, {5, 34}));
  x.set_grad(std::nullopt);
  EXPECT_FALSE(x.grad());
  floor(x).backward();
  EXPECT_TRUE(holds(grad_of(x), {2}, {0, 0}));
}

TEST(Backward, GivesEachTensorAGradientOfItsOwn) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4}, {2}, DType::float64);
  const Tensor held = a + b;
  sum(held).backward();
  grad_of(held) *= 5;
  grad_of(b) *= 2;
  EXPECT_TRUE(holds(grad_of(held), {2}, {5, 5}));
  EXPECT_TRUE(holds(grad_of(b), {2}, {2, 2}));
  EXPECT_TRUE(agrees(grad_of(a), ones({2})));
}

TEST(Backward, FreesSavedValuesUnlessRetained) {
  auto memory = std::make_shared<std::array<float, 2>>(std::array{2.F, 3.F});
  const std::weak_ptr<void> watcher = memory;
  const Tensor x = leaf({1, 1});
  const Tensor y = x * borrow(memory->data(), {2}, {.owner = memory});
  memory = nullptr;
  y.backward({.retain_graph = true});
  EXPECT_FALSE(watcher.expired());
  y.backward();
  EXPECT_TRUE(watcher.expired());
  EXPECT_ERROR(AutogradError, "multiply: its saved values were freed", y.backward());
  EXPECT_TRUE(holds(grad_of(x), {2}, {4, 6}));
}

TEST(Backward, NoticesAChangedValueAndChangesNothing) {
  const Tensor x = leaf({1, 2});
  const Tensor other = leaf({1, 2});
  Tensor factor = make({3, 4});
  const Tensor y = x * factor + other;
  factor += 1;
  EXPECT_ERROR(AutogradError, "multiply: input 1 (shape [2]) was changed", y.backward());
  EXPECT_FALSE(x.grad() || other.grad());
  EXPECT_TRUE(is_grad_enabled());

  const Tensor z = exp(x);
  z.mark_changed();
  EXPECT_ERROR(AutogradError, "exp: output 0", z.backward());
}

TEST(Backward, UsesTheValuesThatAPointerHasSinceOverwritten) {
  const Tensor x = leaf({1, 1});
  std::vector<float> memory{1, 2};
  const Tensor by_pointer = make({10, 20});
  const Tensor by_view = make({100, 200});
  const View<float> view = by_view.as_view<float>();
  const Tensor y = x * borrow(memory.data(), {2}) + x * by_pointer + x * by_view;
  memory[0] = *static_cast<float*>(by_pointer.data()) = view(0) = -1;
  EXPECT_TRUE(holds(grad(y, {x})[0], {2}, {111, 222}));
}

TEST(Backward, InSeveralThreadsThatRenewOneViewAndHandOutOneConstant) {
  const Tensor x = leaf({1, 1});
  for (int time = 0; time < 100; ++time) {
    const Tensor constant = make({5});
    Tensor y = x.copy();
    const Tensor older = y.slice(0, 1);
    y += 1;
    const auto work = [&] {
      const Tensor product = older * constant;
      constant.data();
      EXPECT_TRUE(holds(grad(product, {older})[0], {1}, {5}));
    };
    const std::jthread first(work);
    const std::jthread second(work);
  }
}

TEST(Backward, RefusesWhatItCannotStartFrom) {
  EXPECT_ERROR(AutogradError, "requires gradients", ones({2}).backward());
  EXPECT_ERROR(ShapeError, "starting gradient", leaf({1, 2}).backward(ones({3})));
  EXPECT_ERROR(AutogradError, "detach", (leaf({1}) * 2).set_requires_grad(false));
}

TEST(Backward, WalksAndFreesAMillionOps) {
  const Tensor x = leaf({1}, {}, DType::float64);
  Tensor y = x;
  for (int step = 0; step < 1'000'000; ++step) y = -y;
  y.backward();
  EXPECT_TRUE(holds(grad_of(x), {}, {1}));
}

TEST(Backward, InSeveralThreadsSharesALeaf) {
  const Tensor x = leaf({1});
  const auto work = [&] {
    for (int time = 0; time < 500; ++time) (x * 2).backward();
  };
  {
    const std::jthread first(work);
    const std::jthread second(work);
  }
  EXPECT_TRUE(holds(grad_of(x), {1}, {2000}));
}

TEST(Grad, GoesToAnyOrderAndTouchesNoTensor) {
  const Tensor x = leaf({2}, {}, DType::float64);
  Tensor y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24, 0, 0}) {
    y = grad(y, {x}, {.create_graph = true})[0];
    EXPECT_TRUE(holds(y, {}, {expected}));
  }
  EXPECT_FALSE(x.grad());
}

TEST(Grad, RunsOnlyWhatLeadsToItsInputs) {
  const Tensor x = leaf({1});
  const Tensor middle = exp(x);
  middle.mark_changed();
  EXPECT_TRUE(holds(grad(middle * 3, {middle})[0], {1}, {3}));

  const Tensor unused = leaf({1, 2});
  EXPECT_ERROR(AutogradError, "do not depend on input 1", grad(x * 2, {x, unused}));
  EXPECT_TRUE(holds(grad(x * 2, {unused}, {.allow_unused = true})[0], {2}, {0, 0}));
  EXPECT_TRUE(holds(grad({x * 2, x * 3}, {x}, {.grad_outputs = {make({1}), make({10})}})[0], {1}, {32}));
}

TEST(Recording, StopsUnderNoGradAndAtDetach) {
  const Tensor x = leaf({3});
  EXPECT_TRUE(holds(grad(x * x.detach(), {x})[0], {1}, {3}));
  EXPECT_TRUE(x.detach().shares_storage(x));
  const NoGrad no_grad;
  EXPECT_FALSE((x * 2).requires_grad());
}

TEST(Graph, TellsWhichOpMadeATensor) {
  const Tensor x = leaf({1, 2});
  const Tensor constant = ones({2});
  const Tensor product = x * constant;
  const Tensor y = sum(product, 0);
  EXPECT_FALSE(grad_fn(x));
  const GraphNode node = grad_fn(y).value();
  EXPECT_EQ(node.op(), "sum");
  EXPECT_EQ(node.outputs().at(0).id, y.id());
  EXPECT_EQ(node.inputs().at(0).grad_fn, grad_fn(product));
  const std::vector<GraphValue> factors = grad_fn(product).value().inputs();
  EXPECT_TRUE(factors.at(0).id == x.id() && factors.at(0).requires_grad && !factors.at(0).grad_fn);
  EXPECT_TRUE(factors.at(1).id == constant.id() && !factors.at(1).requires_grad);

  const std::string dot = to_dot(y);
  EXPECT_TRUE(dot.starts_with("digraph") && dot.find("label=\"multiply\"") != std::string::npos) << dot;
  EXPECT_EQ(std::ranges::count(dot, '>'), 5) << dot;
}

}  // namespace
}  // namespace tenslet::testing
