#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <memory>
#include <thread>

namespace tenslet::python {

/// Gives what `retake_gil` needs, or null if this thread does not hold the lock.
inline void* release_gil() { return PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr; }

inline void retake_gil(void* state) {
  try {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  } catch (...) {
    // The interpreter is exiting, and ends this daemon thread by unwinding it, which would drop tensors without the
    // lock. It waits for the process to end instead, as CPython's own threads do from 3.14 on.
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

/// Lets other threads run Python during a call, which must touch no tensor that they can reach.
template <class Call>
auto without_gil(Call call) {
  const std::unique_ptr<void, void (*)(void*)> state(release_gil(), retake_gil);
  return call();
}

}  // namespace tenslet::python
