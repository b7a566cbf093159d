#include "signals.h"

#include <nanobind/nanobind.h>

#include <chrono>

#include "base/interruption.h"
#include "base/platform/system.h"
#include "core/trace.h"

namespace tenslet::python {
namespace {

namespace nb = nanobind;
using Clock = std::chrono::steady_clock;

/// Taking the GIL from a busy thread costs 5 ms, so signals are checked no more often than this.
constexpr auto time_between_checks = std::chrono::milliseconds(100);

unsigned long main_thread = 0;
Clock::time_point last_check;

/// The thread that forks becomes the child's main thread.
const detail::ForkHandlers fork_handlers(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

void check_signals() {
  // Python runs handlers in its main thread alone, and a handler's ops must not become part of a trace.
  if (PyThread_get_thread_ident() != main_thread || detail::active_tracer != nullptr) return;
  const Clock::time_point now = Clock::now();
  if (now - last_check < time_between_checks) return;
  last_check = now;
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

void watch_signals() {
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  detail::set_interruption_check(check_signals);
}

}  // namespace tenslet::python
