#include "layout/windows.h"

#include <gtest/gtest.h>

#include <vector>

namespace tenslet::detail {
namespace {

/// Compares one output's window with a test of each of its taps.
void check_window(const SlidingWindow& window, std::int64_t index) {
  std::vector<std::int64_t> inside;
  for (std::int64_t tap = 0; tap < window.taps; ++tap) {
    const std::int64_t at = index * window.stride - window.padding + tap * window.dilation;
    EXPECT_EQ(window.position(index, tap), at);
    EXPECT_EQ(window.is_inside(at), at >= 0 && at < window.input);
    if (at >= 0 && at < window.input) inside.push_back(tap);
  }
  const Positions taps = window.taps_inside(index);
  EXPECT_EQ(taps.count, std::ssize(inside));
  EXPECT_TRUE(inside.empty() || taps.first == inside.front());
  EXPECT_EQ(window.reads_padding(index, index), std::ssize(inside) < window.taps);
}

TEST(SlidingWindow, FindsTheTapsInsideTheInput) {
  for (const std::int64_t input : {0, 1, 2, 7}) {
    for (const std::int64_t taps : {1, 2, 5}) {
      for (const std::int64_t stride : {1, 2, 3}) {
        for (const std::int64_t dilation : {1, 2, 4}) {
          for (const std::int64_t padding : {-2, 0, 1, 9}) {
            for (std::int64_t index = 0; index < 18; ++index)
              check_window({.input = input, .taps = taps, .stride = stride, .dilation = dilation, .padding = padding},
                           index);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace tenslet::detail
