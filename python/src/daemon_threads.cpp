// Parks daemon threads at interpreter exit. Python kills a daemon thread that asks for the GIL during exit by unwinding
// its stack. That would run our destructors without the GIL, racing with the interpreter's teardown. Any call into
// Python can trigger it, even dropping a reference, so the unwinding is intercepted in one place.
//
// The unwinder calls a frame's personality routine before it runs that frame's cleanup, and the linker's `--wrap`
// redirects this module's to the function below (see CMakeLists.txt). On a forced unwind it sleeps until the process
// ends, as CPython's own threads do from 3.14 on.

#ifdef __linux__

#include <unwind.h>

#include <chrono>
#include <thread>

// The linker chooses these names.
extern "C" {

_Unwind_Reason_Code __real___gxx_personality_v0(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                                _Unwind_Exception* exception, _Unwind_Context* context);

[[gnu::used]] _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                              _Unwind_Exception_Class kind,
                                                              _Unwind_Exception* exception, _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) == 0) return __real___gxx_personality_v0(version, actions, kind, exception, context);
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}
}

#endif
