#include "ops/nn/dense.h"

#include "cpu/dense/kernel_lists.h"
#include "registration/kernels.h"

void tenslet::detail::register_dense() {
  [[maybe_unused]] static const bool registered = [] {
    KernelRegistry& registry = KernelRegistry::global();
    register_dense_ops(registry);
    register_loss_ops(registry);
    register_kernels(registry, "reference", false, {list_reference_dense});
    register_kernels(registry, "simd", true, {list_simd_dense, list_simd_dropout});
    return true;
  }();
}
