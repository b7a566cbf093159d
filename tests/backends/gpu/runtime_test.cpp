// The memory pool, transfers and threads.

#include <thread>

#include "backends/gpu/gpus.h"

namespace tenslet::testing {
namespace {

using detail::gpu::Block;
using detail::gpu::MemoryPool;

using GpuRuntime = GpuTest;

TEST_P(GpuRuntime, BlocksNeverOverlapAndAllComeBack) {
  MemoryPool pool(gpu.driver());
  std::vector<Block*> blocks;
  for (int step = 0; step < 2000; ++step) {
    if (blocks.size() > random() % 40) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      pool.free(blocks.back());
      blocks.pop_back();
      continue;
    }
    const auto bytes = static_cast<std::int64_t>(1 + random() % (std::uint64_t{2} << random() % 22));
    Block* const block = pool.allocate(bytes);
    ASSERT_GE(block->bytes, bytes);
    ASSERT_EQ(block->place.offset % 256, 0);
    for (const Block* const other : blocks) {
      ASSERT_TRUE(other->place.buffer != block->place.buffer ||
                  other->place.offset + other->bytes <= block->place.offset ||
                  block->place.offset + block->bytes <= other->place.offset);
    }
    blocks.push_back(block);
  }
  for (Block* const block : blocks) pool.free(block);
  EXPECT_EQ(pool.used_bytes(), 0);
}

TEST_P(GpuRuntime, ThePoolFollowsThePeakAndNotTheSizesSeen) {
  MemoryPool pool(gpu.driver());
  constexpr std::int64_t mebibyte = 1 << 20;
  for (std::int64_t size = 2; size <= 64; ++size) pool.free(pool.allocate(size * mebibyte));
  EXPECT_LE(pool.reserved_bytes(), 3 * 64 * mebibyte);
}

TEST_P(GpuRuntime, RunningOutOfMemoryIsAnErrorThatPasses) {
  std::vector<Tensor> held;
  const auto exhaust = [&] {
    while (held.size() < 4) held.push_back(empty({std::int64_t{200} << 30U}, DType::uint8, device));
  };
  EXPECT_TRUE(throws<std::bad_alloc>(exhaust, "is out of memory"));
  EXPECT_TRUE(holds((ones({2}, DType::float32, device) + 1).cpu(), {2}, {2, 2}));
}

TEST_P(GpuRuntime, AnUploadsSourceMayChangeAtOnce) {
  // Larger than all that a driver stages, and then many small ones.
  for (const std::int64_t size : {std::int64_t{9} << 20U, std::int64_t{70001}}) {
    Tensor source = arange(size);
    TensorList copies;
    for (int round = 0; round < (size < 100000 ? 40 : 2); ++round) {
      copies.push_back(source.to(device));
      source += 1;
    }
    for (std::size_t round = 0; round < copies.size(); ++round)
      EXPECT_TRUE(all(copies[round].cpu() == arange(size) + round).item<bool>()) << size << ' ' << round;
  }
}

TEST_P(GpuRuntime, ThreadsShareADevice) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([this, thread] {
      Tensor x = full({1000}, 1.F * static_cast<float>(thread), DType::float32, device);
      for (int step = 1; step <= 100; ++step) {
        x = x + ones({1000}).to(device);
        if (step % 10 == 0) {
          EXPECT_TRUE(all(x.cpu() == thread + step).item<bool>());
        }
      }
    });
  }
}

TEST_P(GpuRuntime, AFaultReachesItsThreadThoughAnotherWaitsFirst) {
  const Tensor picked = take(there(arange(3)), there(full({1}, 7)));
  std::jthread([this] { EXPECT_THROW(synchronize(device), IndexError); }).join();
  EXPECT_ERROR(IndexError, "7", picked.cpu());
  EXPECT_NO_THROW(synchronize(device));
}

TEST_P(GpuRuntime, CallsDoNotWait) {
  const Tensor x = there(arange(6.0).view({2, 3}));
  const std::int64_t waits = gpu.counts.waits;
  const std::int64_t uploads = gpu.counts.uploads;
  const Tensor y = exp(x.t() * 2 + full({}, 1.F));
  EXPECT_EQ(gpu.counts.waits, waits);
  EXPECT_EQ(gpu.counts.uploads, uploads);
  EXPECT_NEAR(y.select(0, 0).select(0, 0).item<float>(), std::exp(1.F), 1e-6);
}

ON_EVERY_GPU(GpuRuntime);

}  // namespace
}  // namespace tenslet::testing
