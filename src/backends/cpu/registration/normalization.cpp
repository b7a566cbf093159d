// The normalisations and attention join the registry on first use, so only their users link them.

#include "ops/nn/normalization.h"

#include "backends/cpu/attention/attention_kernels.h"
#include "backends/cpu/normalize/normalize_kernels.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"

void tenslet::detail::register_normalization() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    register_normalization_ops(registry);
    if constexpr (keeps_op("scaled_dot_product_attention")) register_attention_ops(registry);
    register_kernels(registry, "reference", true,
                     {unless_tailored(list_reference_normalization), unless_tailored(list_reference_attention)});
    register_kernels(registry, "simd", true,
                     {if_kept({"channel_norm", "channel_moments"}, list_simd_channel_norm),
                      if_kept({"layer_norm"}, list_simd_layer_norm),
                      if_kept({"scaled_dot_product_attention"}, list_simd_attention)});
  });
}
