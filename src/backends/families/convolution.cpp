#include "ops/nn/convolution.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/families/family.h"

void tenslet::detail::register_convolution() {
  join_once([](KernelRegistry& registry) {
    register_convolution_ops(registry);
    identify(registry, {&known::conv, &known::conv_transpose});
    register_cpu_convolution(registry);
  });
}
