#pragma once

#include <mutex>

namespace tenslet::detail {

/// A mutex that fork() waits for, so that the child process finds it unlocked and the guarded data consistent. Locking
/// is as cheap as with std::mutex, but construction takes a global lock. Never wait for Python's GIL while holding one:
/// the forking thread may hold the GIL, which would deadlock.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  friend class ForkLocks;

  std::mutex mutex_;
  ForkSafeMutex* previous_ = nullptr;
  ForkSafeMutex* next_ = nullptr;
};

}  // namespace tenslet::detail
