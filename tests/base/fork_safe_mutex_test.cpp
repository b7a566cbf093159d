#include "base/fork_safe_mutex.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <list>
#include <stdexcept>
#include <thread>

#include "base/immortal.h"

namespace tenslet::detail {
namespace {

/// Whether a child finds `check` true, without hanging.
template <class Check>
bool holds_in_a_child(Check check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }

TEST(ForkSafeMutex, MakesAForkWaitForItsHolder) {
  std::list<ForkSafeMutex> mutexes(4);
  mutexes.erase(std::next(mutexes.begin()));
  for (const bool reversed : {false, true}) {
    ForkSafeMutex& outer = reversed ? mutexes.back() : mutexes.front();
    ForkSafeMutex& inner = reversed ? mutexes.front() : mutexes.back();
    bool is_whole = false;
    std::latch held(1);
    const std::jthread holder([&] {
      const std::lock_guard lock(outer);
      held.count_down();
      linger();
      const std::lock_guard nested(inner);
      const ForkSafeMutex made_meanwhile;
      is_whole = true;
    });
    held.wait();
    EXPECT_TRUE(holds_in_a_child([&] {
      const std::lock_guard lock(outer);
      return is_whole;
    }));
  }
}

TEST(FirstUse, MakesAForkWaitForIt) {
  static std::atomic<bool> has_begun = false;
  const auto value = [] {
    return immortal([] {
      has_begun = true;
      linger();
      return immortal([] { return 6; }) + 1;
    });
  };
  const std::jthread first(value);
  while (!has_begun) std::this_thread::yield();
  EXPECT_TRUE(holds_in_a_child([&] { return value() == 7; }));
}

TEST(FirstUse, IsRepeatedOnlyIfItThrew) {
  static int tries = 0;
  const auto use = [] {
    once([] {
      if (++tries == 1) throw std::runtime_error("the first try");
    });
  };
  EXPECT_THROW(use(), std::runtime_error);
  use();
  use();
  EXPECT_EQ(tries, 2);
}

}  // namespace
}  // namespace tenslet::detail
