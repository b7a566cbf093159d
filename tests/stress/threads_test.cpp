// Many threads on one model and on shared tensors. `make sanitize-threads` runs this under ThreadSanitizer.

#include <gtest/gtest.h>
#include <tenslet/tenslet.h>

#include <cfenv>
#include <latch>
#include <thread>

#include "base/platform/float_mode.h"
#include "support/checks.h"
#include "support/networks.h"
#include "support/perceptron.h"

namespace tenslet {
namespace {

using testing::agrees;

constexpr int caller_count = 6;

/// Starts all the callers at the same moment, so that they race for whatever is made on first use.
template <class Work>
void run_together(Work work) {
  std::latch start(caller_count);
  std::vector<std::jthread> callers;
  callers.reserve(caller_count);
  for (int caller = 0; caller < caller_count; ++caller) {
    callers.emplace_back([&, caller] {
      start.arrive_and_wait();
      work(caller);
    });
  }
}

/// Ops of many families, each large enough to be split between threads.
TensorList many_ops(const Tensor& x) {
  namespace functional = nn::functional;
  const Tensor images = x.reshape({2, 8, 64, 64});
  return {sum(x),
          var(x.t(), 1),
          cumulative_sum(x, 0),
          softmax(x.flip(1) + x.t(), 0),
          matmul(x, x.t()),
          argsort(x.flatten()),
          take(x, argmax(x, 0), 1),
          fft::rfft(x),
          linalg::inv(x.slice(0, 0, 40).slice(1, 0, 40)),
          functional::conv2d(images, x.slice(0, 0, 8).slice(1, 0, 72).reshape({8, 8, 3, 3})),
          functional::max_pool2d(images, 2),
          functional::layer_norm(x, {256}),
          functional::scaled_dot_product_attention(images, images, images)};
}

TEST(ManyThreads, ReadSharedTensors) {
  const testing::Settings settings;
  set_num_threads(3);
  const Tensor x = randn({256, 256});
  std::vector<TensorList> results(caller_count);
  run_together([&](int caller) { results[static_cast<std::size_t>(caller)] = many_ops(x); });
  const TensorList expected = many_ops(x);
  for (const TensorList& result : results) {
    for (std::size_t op = 0; op < expected.size(); ++op)
      EXPECT_TRUE(all(result[op] == expected[op]).item<bool>()) << op;
  }
}

TEST(ManyThreads, RunOneModelAtChangingShapesAndBranches) {
  const testing::Settings settings;
  set_num_threads(3);
  const Model model = testing::convolutional_model();
  const Model eager = testing::convolutional_model({.compile = false});
  // There are more shapes than the model keeps plans for.
  run_together([&](int caller) {
    for (int round = 0; round < 40; ++round) {
      const TensorDict inputs{{"x", randn({1, 3, 2 + (round + caller) % 9, 2 + round % 13}).flip(3)}};
      EXPECT_TRUE(agrees(model.run(inputs).at("y"), eager.run(inputs).at("y"), 1e-3));
    }
  });
}

TEST(ManyThreads, AddToSharedGradients) {
  const testing::Perceptron shared(1);
  const testing::Perceptron alone(1);
  const TensorList samples = testing::samples(64);
  run_together([&](int /*caller*/) { shared.loss(samples[0], samples[1]).backward(); });
  (alone.loss(samples[0], samples[1]) * caller_count).backward();
  EXPECT_TRUE(agrees(testing::grad_of(shared.parameters()[0]), testing::grad_of(alone.parameters()[0]), 1e-5));
}

TEST(ManyThreads, WorkWhileTheSettingsChange) {
  const testing::Settings settings;
  const Tensor x = ones({400, 400});
  run_together([&](int caller) {
    for (int round = 0; round < 20; ++round) {
      if (caller == 0) set_num_threads(1 + round % 4);
      if (caller == 1) empty_cache();
      EXPECT_EQ(sum(x + x.t()).item<float>(), 320000);
    }
  });
}

TEST(ManyThreads, WorkWhileTheSimdTargetChanges) {
  const testing::Settings settings;
  const Model model = testing::convolutional_model();
  const Tensor x = randn({256, 256}) + 8 * eye(256);
  const auto work = [&] {
    TensorList results = many_ops(x);
    const Tensor tokens = x.slice(0, 0, 9).slice(1, 0, 5);
    results.push_back(nn::functional::scaled_dot_product_attention(tokens, tokens, tokens));
    results.push_back(model.run({{"x", x.slice(0, 0, 3).reshape({1, 3, 16, 16})}}).at("y"));
    return results;
  };
  const TensorList expected = work();
  const std::jthread switcher([](const std::stop_token& token) {
    for (const auto targets = simd_targets(); !token.stop_requested();) {
      for (const std::string_view target : targets) set_simd_target(target);
    }
  });
  for (int round = 0; round < 10; ++round) {
    const TensorList results = work();
    for (std::size_t op = 0; op < expected.size(); ++op) EXPECT_TRUE(agrees(results[op], expected[op], 1e-3)) << op;
  }
}

TEST(ManyThreads, EachGetTheBitsOfTheirOwnFloatMode) {
  const testing::Settings settings;
  const Tensor normal = randn({256, 256}) + 8 * eye(256);
  const Tensor tiny = normal * 1e-38;
  const auto work = [&](int caller) {
    const detail::InFloatMode mode(detail::float_mode() | (caller % 2 == 0 ? 0 : detail::subnormals_as_zero));
    std::fesetround(std::array{FE_TONEAREST, FE_UPWARD, FE_TOWARDZERO}[static_cast<std::size_t>(caller % 3)]);
    TensorList results = many_ops(normal);
    for (const Tensor& result : {tiny * 0.3, sum(tiny, 1), exp(normal - 90)}) results.push_back(result);
    return results;
  };
  set_num_threads(1);
  std::vector<TensorList> expected;
  expected.reserve(caller_count);
  for (int caller = 0; caller < caller_count; ++caller) expected.push_back(work(caller));
  set_num_threads(3);
  run_together([&](int caller) {
    const TensorList results = work(caller);
    for (std::size_t op = 0; op < results.size(); ++op) {
      const Tensor& alone = expected[static_cast<std::size_t>(caller)][op];
      EXPECT_TRUE(all(results[op] == alone).item<bool>()) << "result " << op << " of caller " << caller;
    }
  });
}

TEST(ManyThreads, MayOutliveTheProgram) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_amid_work = [] {
    // This runs last, so the threads have time to meet whatever the library's statics have left behind.
    std::atexit([] { std::this_thread::sleep_for(std::chrono::milliseconds(200)); });
    static std::atomic<int> rounds = 0;
    for (int caller = 0; caller < 2; ++caller) {
      std::thread([] {
        for (;; ++rounds) {
          testing::convolutional_model().run({{"x", randn({1, 3, 8, 8})}});
          fft::rfft(randn({200, 200}));
        }
      }).detach();
    }
    while (rounds < 2) std::this_thread::yield();
    std::exit(0);
  };
  EXPECT_EXIT(exit_amid_work(), ::testing::ExitedWithCode(0), "");
}

TEST(ThreadCount, ChangesNoBit) {
  const testing::Settings settings;
  const auto results_with = [](int threads) {
    set_num_threads(threads);
    manual_seed(3);
    TensorList results = many_ops(randn({256, 256}));
    Model model = testing::convolutional_model();
    const TensorDict inputs{{"x", rand({2, 3, 40, 40})}};
    results.push_back(model.run(inputs).at("y"));
    model.train().run(inputs).at("y").backward();
    for (const Tensor& parameter : model.parameters()) results.push_back(testing::grad_of(parameter));
    return results;
  };
  const TensorList expected = results_with(1);
  for (const int threads : {2, 3, 8}) {
    const TensorList results = results_with(threads);
    for (std::size_t op = 0; op < expected.size(); ++op)
      EXPECT_TRUE(all(results[op] == expected[op]).item<bool>()) << "result " << op << " at " << threads << " threads";
  }
}

}  // namespace
}  // namespace tenslet
