#include "backends/cpu/dense/dense_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_dense(KernelRegistry& registry) {
  register_kernels(registry, "reference", false, {unless_tailored(list_reference_dense)});
  register_kernels(registry, "simd", true,
                   {if_kept({"linear", "cross_entropy"}, list_simd_dense), if_kept({"dropout"}, list_simd_dropout)});
}
