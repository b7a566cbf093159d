#pragma once

#include <atomic>
#include <cstddef>
#include <new>

#include "tenslet/detail/function_ref.h"

// What is done or made on first use. A function's static would not do: a fork amid its initialisation leaves the child
// waiting for ever, and its destructor runs while other threads still use it.

namespace tenslet::detail {

/// Runs the action unless the flag is set, and sets it. Forks and other threads' first uses wait meanwhile.
void run_first_use(std::atomic<bool>& is_done, FunctionRef<void()> action);

/// Runs a lambda the first time that its place in the code is reached, or again if it threw. It must not run a kernel.
template <class Action>
void once(Action action) {
  static constinit std::atomic<bool> is_done = false;
  if (!is_done.load(std::memory_order_acquire)) [[unlikely]]
    run_first_use(is_done, action);
}

/// The value that a lambda makes `once`. It is never destroyed, so it still works in the destructors of the user's
/// statics, and in threads that outlive `main`.
template <class Make>
auto& immortal(Make make) {
  using Value = decltype(make());
  alignas(Value) static constinit std::byte buffer[sizeof(Value)]{};
  once([&] { ::new (static_cast<void*>(buffer)) Value(make()); });
  return *std::launder(reinterpret_cast<Value*>(buffer));
}

}  // namespace tenslet::detail
