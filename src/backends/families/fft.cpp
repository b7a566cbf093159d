#include "tenslet/fft.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"
#include "ops/fft.h"

void tenslet::fft::register_ops() {
  using namespace detail;
  join_once([](KernelRegistry& registry) {
    register_fft_ops(registry);
    register_cpu_fft(registry);
  });
}
