#pragma once

#include <nanobind/nanobind.h>

#include <memory>

namespace tenslet::python {

/// Releases the GIL and returns the state for `retake_gil`, or null if this thread does not hold it. PyGILState_Check
/// will not do: it always says yes after the interpreter has exited, or once a subinterpreter has been made.
inline void* release_gil() {
  const PyThreadState* const own = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030C0000
  // Here the current state is each thread's own, and this is the stable ABI's way to ask whether there is one.
  return own != nullptr && PyThreadState_GetDict() != nullptr ? PyEval_SaveThread() : nullptr;
#else
  return own != nullptr && own == _PyThreadState_UncheckedGet() ? PyEval_SaveThread() : nullptr;
#endif
}

inline void retake_gil(void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }

/// Runs `call` with the GIL released. It must not touch a tensor that other Python threads can reach.
template <class Call>
auto without_gil(Call call) {
  const std::unique_ptr<void, void (*)(void*)> state(release_gil(), retake_gil);
  return call();
}

}  // namespace tenslet::python
