#include "backends/cpu/products/matmul/linear_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "backends/cpu/training/training_kernels.h"
#include "base/tailoring.h"

void tenslet::detail::register_cpu_dense(KernelRegistry& registry) {
  register_kernels(registry, "reference", false,
                   {unless_tailored(list_reference_linear), unless_tailored(list_reference_training)});
  register_kernels(registry, "simd", true,
                   {if_kept({"linear"}, list_simd_linear), if_kept({"cross_entropy"}, list_simd_cross_entropy),
                    if_kept({"dropout"}, list_simd_dropout)});
}
