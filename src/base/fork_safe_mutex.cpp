#include "base/fork_safe_mutex.h"

#include <memory>
#include <thread>
#include <utility>

#include "base/immortal.h"
#include "base/platform/system.h"

namespace tenslet::detail {
namespace {

constinit std::mutex first_use_mutex;
thread_local constinit bool is_in_first_use = false;

/// Guards the list of every ForkSafeMutex there is.
constinit std::mutex list_mutex;
constinit ForkSafeMutex* newest = nullptr;

}  // namespace

/// The locks that a thread takes before it forks, and releases afterwards in both processes.
class ForkLocks {
 public:
  /// Backs off and retries if a mutex is taken, so other threads may nest them in any order without deadlock.
  static void take() {
    while (!try_take()) std::this_thread::yield();
  }

  static void release() { release_up_to(nullptr); }

 private:
  static bool try_take() {
    std::lock(first_use_mutex, list_mutex);
    for (ForkSafeMutex* each = newest; each != nullptr; each = each->next_) {
      if (!each->mutex_.try_lock()) {
        release_up_to(each);
        return false;
      }
    }
    return true;
  }

  static void release_up_to(const ForkSafeMutex* end) {
    for (ForkSafeMutex* each = newest; each != end; each = each->next_) each->unlock();
    list_mutex.unlock();
    first_use_mutex.unlock();
  }
};

namespace {

/// Registered at load time, since registering on first use could race with a fork.
const ForkHandlers fork_handlers(ForkLocks::take, ForkLocks::release, ForkLocks::release);

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(list_mutex);
  next_ = std::exchange(newest, this);
  if (next_ != nullptr) next_->previous_ = this;
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(list_mutex);
  (previous_ != nullptr ? previous_->next_ : newest) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

void run_first_use(std::atomic<bool>& is_done, FunctionRef<void()> action) {
  if (!is_in_first_use) {
    const std::lock_guard lock(first_use_mutex);
    is_in_first_use = true;
    const std::unique_ptr<bool, void (*)(bool*)> leave(&is_in_first_use, [](bool* flag) { *flag = false; });
    return run_first_use(is_done, action);
  }
  if (is_done.load(std::memory_order_relaxed)) return;
  action();
  is_done.store(true, std::memory_order_release);
}

}  // namespace tenslet::detail
