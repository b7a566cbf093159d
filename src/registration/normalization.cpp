// The normalisations and attention join the registry on first use, so only their users link them.

#include "ops/nn/normalization.h"

#include "cpu/attention/kernel_lists.h"
#include "cpu/normalize/kernel_lists.h"
#include "registration/kernels.h"

void tenslet::detail::register_normalization() {
  [[maybe_unused]] static const bool registered = [] {
    KernelRegistry& registry = KernelRegistry::global();
    register_normalization_ops(registry);
    register_attention_ops(registry);
    register_kernels(registry, "reference", true, {list_reference_normalization, list_reference_attention});
    register_kernels(registry, "simd", true, {list_simd_channel_norm, list_simd_layer_norm, list_simd_attention});
    return true;
  }();
}
