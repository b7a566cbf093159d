#pragma once

#include <mutex>

namespace tenslet::detail {

/// A mutex that no thread holds across a fork, so that the child finds it free, and what it guards whole. Locking costs
/// no more than std::mutex does, but making one takes a lock. Its holder must not wait for Python's lock, which a
/// thread that forks may hold.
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
