#include "tenslet/compile.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "compile/memory_planner.h"
#include "compile/passes/passes.h"
#include "compile/recorder.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/matmul.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using Floats = std::vector<float>;

TEST(Compile, GivesATensorOrAList) {
  const auto one = compile([](const Tensor& x, const Tensor& y) { return x * y + 1; });
  const auto two = compile([](const Tensor& x) { return TensorList{x + 1, sum(x)}; });
  const Tensor x = tensor({1.F, 2.F});
  EXPECT_EQ(one(x, x).to_vector<float>(), (Floats{2, 5}));
  EXPECT_EQ(one.ops(x, x), std::vector<std::string>{"elementwise_chain"});
  EXPECT_EQ(two(x)[1].item<float>(), 3);
  EXPECT_EQ(two.plan_count(), 1);
}

TEST(Compile, RunsTheFunctionOnceInEachCall) {
  float scale = 2;
  int calls = 0;
  const auto function = [&](const Tensor& x) { return x * scale + ++calls + sum(x).item<float>(); };
  const auto fast = compile(function);
  EXPECT_EQ(fast(ones({2})).to_vector<float>(), (Floats{5, 5}));
  scale = 3;
  EXPECT_EQ(fast(ones({2})).to_vector<float>(), (Floats{7, 7}));
  EXPECT_EQ(calls, 2);
}

TEST(Compile, SkipsAFrozenFunction) {
  int calls = 0;
  const auto fast = compile([&](const Tensor& x) { return ++calls, x * 2; }, {.frozen = true});
  for (const float value : {1.F, 2.F, 3.F}) EXPECT_EQ(fast(full({}, value)).item<float>(), 2 * value);
  EXPECT_EQ(calls, 1);
}

TEST(Compile, ReadsBorrowedMemoryBeforeItIsGone) {
  const auto fast = compile([](Tensor x) {
    for (const float value : {1.F, 2.F}) {
      Floats memory(static_cast<std::size_t>(x.size()), value);
      x = x + borrow(memory.data(), x.shape());
    }
    return x;
  });
  for (const std::int64_t size : {2, 1'000'000}) EXPECT_EQ(mean(fast(zeros({size}))).item<float>(), 3);
}

TEST(Compile, OtherThreadsMayUseWhatIsPending) {
  const auto fast = compile([](const Tensor& x) {
    Tensor total = x;
    std::vector<float> seen(20);
    {
      std::vector<std::jthread> threads;
      for (float& slot : seen) {
        total = total + 1;
        threads.emplace_back([&slot, total] { slot = sum(total).item<float>(); });
      }
    }
    return total + tensor(std::move(seen));
  });
  for (int round = 0; round < 10; ++round) EXPECT_EQ(sum(fast(zeros({}))).item<float>(), 20 * 20 + 210);
}

TEST(Compile, WritesToTheCallersTensors) {
  const auto traced = [](const Tensor& x) { return x.flip() * 2; };
  const auto untraceable = [](const Tensor& x) { return x.flip() * (x.select(0, 0).item<float>() + 1); };
  const auto check = [](const auto& fast) {
    const Tensor x = tensor({1.F, 2.F});
    EXPECT_THROW(fast.run_into({empty({3})}, x), ShapeError);
    EXPECT_THROW(fast.run_into({empty({2}, DType::int32)}, x), DTypeError);
    EXPECT_THROW(fast.run_into({x, x}, x), ArgumentError);
    EXPECT_THROW(fast.run_into({empty({1}).broadcast_to({2})}, x), ShapeError);
    fast.run_into({x}, x);
    EXPECT_EQ(x.to_vector<float>(), (Floats{4, 2}));
    EXPECT_EQ(x.version(), 1);
  };
  for (const bool frozen : {false, true}) {
    check(compile(traced, {.frozen = frozen}));
    check(compile(untraceable, {.frozen = frozen}));
  }
}

class FrozenOrNot : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Compile, FrozenOrNot, ::testing::Bool());

TEST_P(FrozenOrNot, SeesWritesThroughPointers) {
  Floats memory{1, 2};
  const Tensor borrowed = borrow(memory.data(), {2});
  const Tensor owned = ones({2});
  const auto fast =
      compile([&](const Tensor& x) { return x * (borrowed + owned); }, {.strict = true, .frozen = GetParam()});
  const auto borrowing =
      compile([&](const Tensor& x) { return x * borrow(memory.data(), {2}); }, {.frozen = GetParam()});
  const Tensor x = ones({2});
  EXPECT_EQ(fast(x).to_vector<float>(), (Floats{2, 3}));
  EXPECT_EQ(borrowing(x).to_vector<float>(), (Floats{1, 2}));

  const View<float> view = owned.as_view<float>();
  EXPECT_EQ(fast(x).to_vector<float>(), (Floats{2, 3}));
  memory[0] = 10;
  view(1) = 20;
  EXPECT_EQ(fast(x).to_vector<float>(), (Floats{11, 22}));
  EXPECT_EQ(borrowing(x).to_vector<float>(), (Floats{10, 2}));
}

TEST_P(FrozenOrNot, ThreadsShareItsPlans) {
  const Tensor weight = ones({80, 80});
  const auto fast = compile([&](const Tensor& x) { return sum(matmul(x, weight)); },
                            {.max_plans = 2, .strict = true, .frozen = GetParam()});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (std::int64_t round = 0; round < 100; ++round)
        EXPECT_EQ(fast(ones({round % 5, 80})).item<std::int64_t>(), round % 5 * 6400);
    });
  }
}

/// The size of the arena for a function of a vector of 1,024 bytes.
template <class Function>
std::int64_t arena_bytes(Function function) {
  using namespace detail::graph;
  const Tensor input = ones({256});
  ConstantCache cache;
  Recorder recorder(cache);
  Graph& graph = recorder.graph();
  graph.outputs.push_back(graph.value_of(function(graph.tensor_of(graph.add_input(input)))));
  eliminate_dead_code(graph);
  return plan_memory(graph).bytes;
}

TEST(MemoryPlanner, ReusesWhatIsNoLongerRead) {
  const auto repeated = [](auto step) {
    return [step](Tensor x) {
      for (int round = 0; round < 10; ++round) x = step(x);
      return x;
    };
  };
  EXPECT_EQ(arena_bytes(repeated([](const Tensor& x) { return tanh(x); })), 1024);
  EXPECT_EQ(arena_bytes(repeated([](const Tensor& x) { return tanh(x.flip()); })), 2048);
  EXPECT_EQ(arena_bytes(repeated([](const Tensor& x) { return x + x.flip(); })), 2048);
  EXPECT_EQ(arena_bytes(repeated([](const Tensor& x) { return softmax(x, 0); })), 2048);
}

}  // namespace
}  // namespace tenslet
