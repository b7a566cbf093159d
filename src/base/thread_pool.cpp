#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fail.h"
#include "base/integer_math.h"
#include "base/platform/float_mode.h"
#include "base/platform/system.h"
#include "tenslet/runtime.h"

namespace tenslet::detail {
namespace {

constexpr int most_threads = 4096;

/// Waking a sleeping thread costs about 50 us, so spinning a few times that bridges the gap between the ops of a loop.
constexpr std::chrono::microseconds spin_time(200);

/// Enough pieces for work stealing to make up for a slow thread, and few enough that claiming them costs little.
constexpr std::int64_t pieces_per_thread = 8;

/// A failed attempt to start a thread costs as much as a small op. Every op retries at first; after `eager_retries`
/// failures in a row, only one op in `ops_between_retries` does.
constexpr std::uint64_t eager_retries = 256;
constexpr std::uint64_t ops_between_retries = 32;

/// Returns true as soon as `ready()`, or false after `spin_time`.
template <class Predicate>
bool spin_until(Predicate ready) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (ready()) return true;
      spin_pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class Pool {
 public:
  /// Returns false, having done nothing, if the pool is in use.
  bool try_run(int threads, std::int64_t count, std::int64_t grain, RangeBody body) {
    const Hold hold = try_hold();
    if (!hold) return false;
    resize(threads);
    if (is_short()) {
      ++short_runs_;
      if (short_runs_ <= eager_retries || short_runs_ % ops_between_retries == 0) start_workers();
    }

    publish(count, grain, body);
    work(0);
    // Workers that have not joined by now are not waited for.
    state_ &= ~open;
    while (!spin_until([&] { return state_ == 0; })) std::this_thread::yield();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

  /// How many of `threads` can run, counting the caller. It first retries any that failed to start.
  int available(int threads) {
    if (limited_to_ == unlimited) return threads;
    if (const Hold hold = try_hold()) {
      resize(threads);
      start_workers();
    }
    return std::min<int>(threads, limited_to_);
  }

 private:
  using Hold = std::unique_ptr<Pool, void (*)(Pool*)>;

  /// The range that one thread starts on. It gets the same share of each op, so the data is often in its cache.
  struct alignas(64) Share {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  /// `state_` holds this flag, set while workers may join the job, plus the number of workers that have joined.
  static constexpr std::uint32_t open = 1U << 31U;

  static constexpr int unlimited = most_threads;

  /// Null if the pool is in use.
  Hold try_hold() {
    return {busy_.exchange(true, std::memory_order_acquire) ? nullptr : this, [](Pool* pool) { pool->busy_ = false; }};
  }

  bool is_short() const { return workers_.size() + 1 < shares_.size(); }

  /// Stops all workers if the thread count has changed.
  void resize(int threads) {
    if (threads == std::ssize(shares_)) return;
    std::vector<Share> shares(static_cast<std::size_t>(threads));
    stopping_ = true;
    wake();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    stopping_ = false;
    shares_ = std::move(shares);
    short_runs_ = 0;
  }

  void start_workers() {
    try {
      while (is_short())
        workers_.emplace_back([this, index = workers_.size() + 1, seen = generation_.load()] { serve(index, seen); });
      limited_to_ = unlimited;
      short_runs_ = 0;
    } catch (const std::exception&) {
      // The threads that have started take all the shares.
      limited_to_ = static_cast<int>(workers_.size()) + 1;
    }
  }

  void publish(std::int64_t count, std::int64_t grain, const RangeBody& body) {
    const auto threads = static_cast<std::int64_t>(shares_.size());
    const std::int64_t sharers = std::min(threads, count / grain);
    const std::int64_t share = divide_up(count, sharers);
    piece_ = divide_up(share, std::clamp<std::int64_t>(share / grain, 1, pieces_per_thread));
    std::int64_t begin = 0;
    for (Share& slot : shares_) {
      slot.next.store(begin, std::memory_order_relaxed);
      begin = slot.end = std::min(count, begin + share);
    }
    body_ = &body;
    mode_ = float_mode();
    state_ = open;
    wake();
  }

  void wake() {
    ++generation_;
    if (sleepers_ > 0) {
      {
        const std::lock_guard lock(mutex_);
      }
      woken_.notify_all();
    }
  }

  void serve(std::size_t index, std::uint64_t seen) {
    prepare_to_throw();
    while (true) {
      const auto signalled = [&] { return generation_ != seen; };
      if (!spin_until(signalled)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        woken_.wait(lock, signalled);
        --sleepers_;
      }
      seen = generation_;
      if (stopping_) return;
      if (join()) {
        if (float_mode() != mode_) set_float_mode(mode_);
        work(index);
        --state_;
      }
    }
  }

  bool join() {
    std::uint32_t state = state_;
    while ((state & open) != 0) {
      if (state_.compare_exchange_weak(state, state + 1)) return true;
    }
    return false;
  }

  /// Runs this thread's share, and then steals what is left of the others.
  void work(std::size_t index) noexcept {
    try {
      for (std::size_t step = 0; step < shares_.size(); ++step) {
        Share& share = shares_[(index + step) % shares_.size()];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const std::int64_t begin = share.next.fetch_add(piece_, std::memory_order_relaxed);
          if (begin < share.end) (*body_)(begin, std::min(begin + piece_, share.end));
        }
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }

  alignas(64) std::atomic<bool> busy_ = false;
  /// How many threads there are, while that is fewer than were asked for.
  std::atomic<int> limited_to_ = unlimited;
  std::uint64_t short_runs_ = 0;
  std::vector<std::thread> workers_;

  alignas(64) std::atomic<std::uint64_t> generation_ = 0;
  std::atomic<std::uint32_t> state_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  FloatMode mode_ = 0;
  const RangeBody* body_ = nullptr;
  std::int64_t piece_ = 0;
  std::vector<Share> shares_;

  alignas(64) std::mutex mutex_;
  std::condition_variable woken_;
  std::exception_ptr error_;
};

/// Null until first use. It is never destroyed, since threads may outlive `main`.
constinit std::atomic<Pool*> current_pool = nullptr;

/// The child of a fork has none of the workers, and makes a pool of its own.
const ForkHandlers fork_handlers(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* known = current_pool.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

int initial_thread_count() {
  const std::optional<std::string> setting = environment_variable("TENSLET_NUM_THREADS");
  if (!setting) return std::min(usable_cpu_count(), most_threads);
  int count = 0;
  const char* const end = setting->data() + setting->size();
  if (std::from_chars(setting->data(), end, count).ptr != end || count < 1 || count > most_threads) {
    fail<ArgumentError>("TENSLET_NUM_THREADS: expected a number from 1 to {}, got \"{}\"", most_threads, *setting);
  }
  return count;
}

/// 0 until it is first read or set.
std::atomic<int> thread_count = 0;

}  // namespace

int wanted_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) thread_count.compare_exchange_strong(count, initial_thread_count());
  return thread_count.load(std::memory_order_relaxed);
}

void parallel_for(std::int64_t count, std::int64_t grain, RangeBody body) {
  if (count <= 0) return;
  grain = std::max<std::int64_t>(grain, 1);
  const int threads = count / 2 >= grain ? wanted_threads() : 1;
  if (threads == 1 || !pool().try_run(threads, count, grain, body)) body(0, count);
}

}  // namespace tenslet::detail

namespace tenslet {

int num_threads() {
  detail::Pool* const pool = detail::current_pool.load(std::memory_order_acquire);
  return pool == nullptr ? detail::wanted_threads() : pool->available(detail::wanted_threads());
}

void set_num_threads(int count) {
  if (count < 1 || count > detail::most_threads) {
    detail::fail<ArgumentError>("set_num_threads: expected a number from 1 to {}, got {}", detail::most_threads, count);
  }
  detail::thread_count = count;
}

}  // namespace tenslet
