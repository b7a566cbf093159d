#include "compile/passes/passes.h"

#include "backends/cpu/passes/passes.h"
#include "backends/cpu/registration/cpu_backend.h"
#include "base/immortal.h"

void tenslet::detail::graph::register_passes() {
  once([] { cpu_backend().passes = lower_for_cpu; });
}
