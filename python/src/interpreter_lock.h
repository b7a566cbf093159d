#pragma once

#include <nanobind/nanobind.h>

#include <memory>

namespace tenslet::python {

/// Gives what `retake_gil` needs, or null if this thread does not hold the lock. PyGILState_Check would say that every
/// thread does, once the interpreter has exited or a second one has been made.
inline void* release_gil() {
  const PyThreadState* const own = PyGILState_GetThisThreadState();
  return own != nullptr && own == _PyThreadState_UncheckedGet() ? PyEval_SaveThread() : nullptr;
}

inline void retake_gil(void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }

/// Lets other threads run Python during a call, which must touch no tensor that they can reach.
template <class Call>
auto without_gil(Call call) {
  const std::unique_ptr<void, void (*)(void*)> state(release_gil(), retake_gil);
  return call();
}

}  // namespace tenslet::python
