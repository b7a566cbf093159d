// Measures what the hardware allows, on Tenslet's threads and SIMD target, and prints seconds:
//
//   bench_limits bytes N    for memcpy to read and write N bytes in all
//   bench_limits flops N    for N float32 operations at the peak rate of fused multiply-adds

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <string>

#include "backends/cpu/simd/config.h"
#include "tenslet/kernel_call.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "limits.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// Does about `flops` operations, in enough chains to hide their latency.
float multiply_adds(std::int64_t flops, float factor) {
  const hn::ScalableTag<float> d;
  constexpr int chain_count = 12;
  hn::Vec<decltype(d)> chains[chain_count];
  for (int chain = 0; chain < chain_count; ++chain) chains[chain] = hn::Set(d, static_cast<float>(chain));
  for (; flops > 0; flops -= lanes_of<decltype(d)> * 2 * chain_count) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, hn::Set(d, factor), hn::Set(d, factor));
  }
  float total = 0;
  for (const auto& chain : chains) total += hn::GetLane(chain);
  return total;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace {

using namespace tenslet::detail;

template <class Work>
double least_seconds(Work work) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> least(1e9);
  const auto deadline = Clock::now() + std::chrono::milliseconds(100);
  for (int run = 0; run < 5 || Clock::now() < deadline; ++run) {
    const auto start = Clock::now();
    work();
    least = std::min<std::chrono::duration<double>>(least, Clock::now() - start);
  }
  return least.count();
}

double copy_seconds(std::int64_t bytes) {
  const tenslet::KernelContext context;
  const std::int64_t half = bytes / 2;
  const tenslet::Scratch from(half);
  const tenslet::Scratch to(half);
  std::memset(from.data(), 1, static_cast<std::size_t>(half));
  return least_seconds([&] {
    context.parallel_for(half, 65536, [&](std::int64_t begin, std::int64_t end) {
      std::memcpy(to.data() + begin, from.data() + begin, static_cast<std::size_t>(end - begin));
    });
  });
}

double flop_seconds(std::int64_t flops) {
  constexpr std::int64_t sample = 1'000'000'000;
  const double seconds = least_seconds([] {
    tenslet::KernelContext().parallel_for(sample, 1, [](std::int64_t begin, std::int64_t end) {
      volatile float opaque = 0.5F;
      opaque = std::array{TENSLET_PER_TARGET(multiply_adds)}[target_index()](end - begin, opaque);
    });
  });
  return seconds * static_cast<double>(flops) / sample;
}

}  // namespace

int main(int count, char** arguments) {
  const std::string kind = count == 3 ? arguments[1] : "";
  if (kind != "bytes" && kind != "flops") {
    std::cerr << "usage: bench_limits bytes|flops N\n";
    return 2;
  }
  std::cout << (kind == "bytes" ? copy_seconds : flop_seconds)(std::stoll(arguments[2])) << '\n';
}
#endif
