#include "base/thread_pool.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <filesystem>
#include <fstream>
#include <latch>
#include <limits>
#include <thread>

#include "base/platform/float_mode.h"
#include "base/platform/system.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

using detail::parallel_for;

bool covers_once(std::int64_t count, std::int64_t grain) {
  std::vector<std::atomic<int>> visits(static_cast<std::size_t>(count));
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; ++begin) ++visits[static_cast<std::size_t>(begin)];
  });
  return std::ranges::all_of(visits, [](const std::atomic<int>& visit) { return visit == 1; });
}

/// What each thread gives. It returns only if that many are running at once.
template <class Call>
auto on_each_of(int threads, Call call) {
  std::vector<decltype(call())> results(static_cast<std::size_t>(threads));
  std::latch together(threads);
  parallel_for(threads, 1, [&](std::int64_t begin, std::int64_t /*end*/) {
    together.arrive_and_wait();
    results[static_cast<std::size_t>(begin)] = call();
  });
  return results;
}

/// No thread can start while this lives, since there is no room for its stack.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, std::size_t{1} << 60U);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  ~NoNewThreads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

TEST(ThreadPool, CoversEveryItemOnce) {
  const Settings settings;
  for (const int threads : {1, 2, 3, 8}) {
    set_num_threads(threads);
    for (const std::int64_t count : {0, 1, 2, 7, 1000})
      EXPECT_TRUE(covers_once(count, 1) && covers_once(count, 3)) << threads << ' ' << count;
  }
}

TEST(ThreadPool, UsesExactlyTheThreadsAskedFor) {
  const Settings settings;
  set_num_threads(5);
  EXPECT_EQ(on_each_of(5, [] { return 1; }), std::vector(5, 1));
}

TEST(ThreadPool, ReportsThreadsThatFailToStartAndTriesThemAgain) {
  const Settings settings;
  set_num_threads(7);
  {
    const NoNewThreads refusal;
    EXPECT_TRUE(covers_once(1000, 1));
    EXPECT_EQ(num_threads(), 1);
  }
  EXPECT_EQ(on_each_of(7, [] { return 1; }), std::vector(7, 1));
  EXPECT_EQ(num_threads(), 7);

  set_num_threads(6);
  {
    const NoNewThreads refusal;
    for (int time = 0; time < 1000; ++time) ASSERT_TRUE(covers_once(10, 1));
  }
  for (int time = 0; time < 100; ++time) ASSERT_TRUE(covers_once(10, 1));
  const NoNewThreads refusal;
  EXPECT_EQ(num_threads(), 6);
}

TEST(ThreadPool, WorksInTheCallersFloatMode) {
  const Settings settings;
  set_num_threads(3);
  static constexpr float least = std::numeric_limits<float>::min();
  static constexpr float above_one = 1 + std::numeric_limits<float>::epsilon();
  const auto probe = [] {
    const volatile float small = least;
    return std::tuple(small / 2, small + 1, std::fegetround());
  };
  const std::vector usual(3, std::tuple(least / 2, 1.0F, FE_TONEAREST));
  EXPECT_EQ(on_each_of(3, probe), usual);
  std::jthread([&] {
    std::fesetround(FE_UPWARD);
    EXPECT_EQ(on_each_of(3, probe), std::vector(3, std::tuple(least / 2, above_one, FE_UPWARD)));
  }).join();
  EXPECT_EQ(on_each_of(3, probe), usual);

  const auto flushed = [&] {
    const detail::InFloatMode mode(detail::float_mode() | detail::subnormals_as_zero);
    return on_each_of(3, probe);
  }();
  EXPECT_EQ(flushed, std::vector(3, std::tuple(0.0F, 1.0F, FE_TONEAREST)));
  EXPECT_EQ(on_each_of(3, probe), usual);
}

TEST(ThreadPool, PassesExceptionsOn) {
  const Settings settings;
  set_num_threads(3);
  const auto fail_at_the_end = [](std::int64_t /*begin*/, std::int64_t end) {
    if (end == 100) throw IndexError("late");
  };
  EXPECT_THROW(parallel_for(100, 1, fail_at_the_end), IndexError);
  EXPECT_TRUE(covers_once(100, 1));
}

TEST(ThreadPool, TakesNestedAndConcurrentCalls) {
  const Settings settings;
  set_num_threads(2);
  std::atomic<int> failures = 0;
  const auto nest = [&] {
    for (int time = 0; time < 100; ++time) {
      parallel_for(4, 1, [&](std::int64_t /*begin*/, std::int64_t /*end*/) { failures += covers_once(50, 1) ? 0 : 1; });
    }
  };
  {
    const std::jthread first(nest);
    const std::jthread second(nest);
  }
  EXPECT_EQ(failures, 0);
}

TEST(ThreadPool, SurvivesFork) {
  const Settings settings;
  set_num_threads(2);
  ASSERT_TRUE(covers_once(1000, 1));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(sum(ones({1 << 20})).item<int>() == 1 << 20 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(CpuQuota, IsTheLeastOfACgroupAndItsParents) {
  const std::filesystem::path root =
      std::filesystem::path(::testing::TempDir()) / ("cgroup" + std::to_string(getpid()));
  std::filesystem::create_directories(root / "pod/app");
  std::ofstream(root / "pod/app/cpu.max") << "max 100000\n";
  EXPECT_EQ(detail::cgroup_cpu_limit(root, "/pod/app"), std::nullopt);
  std::ofstream(root / "pod/cpu.max") << "250000 100000\n";
  EXPECT_EQ(detail::cgroup_cpu_limit(root, "/pod/app"), 3);
  std::ofstream(root / "cpu.cfs_quota_us") << "50000\n";
  std::ofstream(root / "cpu.cfs_period_us") << "100000\n";
  EXPECT_EQ(detail::cgroup_cpu_limit(root, "/pod/app"), 1);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace tenslet::testing
