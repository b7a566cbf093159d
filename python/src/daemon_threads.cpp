// Python ends a daemon thread that asks for its lock during exit by unwinding the thread's stack. That would run our
// destructors without the lock, beside the thread that is tearing the interpreter down. Any call into Python can lead
// there, even dropping a reference, so the unwinding is stopped in one place instead of at each of them.
//
// The unwinder asks a frame's personality routine what to do before it runs any of that frame's cleanup, and the linker
// sends every frame of this module here (see CMakeLists.txt). The thread waits for the process to end, as CPython's own
// threads do from 3.14 on.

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
