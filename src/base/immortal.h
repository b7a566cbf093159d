#pragma once

#include <atomic>
#include <cstddef>
#include <new>

#include "tenslet/detail/function_ref.h"

// Fork-safe lazy initialisation. A function-local static is not enough: a fork during its initialisation deadlocks the
// child, and its destructor runs at exit while other threads may still use it.

namespace tenslet::detail {

/// Runs the action unless the flag is set, and then sets it. Forks and other first uses wait until it has finished.
void run_first_use(std::atomic<bool>& is_done, FunctionRef<void()> action);

/// Like `std::call_once`, with one flag per call site. If the action throws, the next call retries. It must not run a
/// kernel.
template <class Action>
void once(Action action) {
  static constinit std::atomic<bool> is_done = false;
  if (!is_done.load(std::memory_order_acquire)) [[unlikely]]
    run_first_use(is_done, action);
}

/// A lazily built singleton, one per call site. It is never destroyed, so it still works in the destructors of the
/// user's statics, and in threads that outlive `main`.
template <class Make>
auto& immortal(Make make) {
  using Value = decltype(make());
  alignas(Value) static constinit std::byte buffer[sizeof(Value)]{};
  once([&] { ::new (static_cast<void*>(buffer)) Value(make()); });
  return *std::launder(reinterpret_cast<Value*>(buffer));
}

}  // namespace tenslet::detail
