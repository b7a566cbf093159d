#include "ops/chain_op.h"

#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/registration/kernels.h"
#include "base/immortal.h"
#include "base/tailoring.h"
#include "core/copy.h"
#include "core/op_entry.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {

void register_chain() {
  once([] {
    KernelRegistry& registry = KernelRegistry::global();
    registry.add(elementwise_chain_op);
    register_kernels(registry, "reference", true, {unless_tailored(list_reference_chain)});
    register_kernels(registry, "simd", true, {list_simd_chain});
    offer_new_ops();
  });
}

bool can_chain(const OpDef& op, DType kernel_dtype, const Attributes& /*attributes*/) {
  if (!op.flags.elementwise || (&op != &copy_op && !row_kernel_position(op.name, kernel_dtype))) return false;
  // A kernel that the program has added for the op must not be bypassed.
  const Kernel* const kernel =
      OpEntry::of(op).choice(Target::cpu, kernel_dtype).contiguous.load(std::memory_order_acquire);
  return kernel != nullptr && (kernel->alias == "simd" || kernel->alias == "reference");
}

ChainStep chain_step(const OpDef& op, DType kernel_dtype, const Attributes& attributes, DType dtype) {
  const std::optional<std::size_t> kernel = row_kernel_position(op.name, kernel_dtype);
  const bool has_parameter = kernel && row_kernel_at(*kernel).has_parameter;
  return {std::string(op.name), kernel_dtype, dtype, has_parameter ? attributes.as<ParameterAttributes>().value : 0,
          kernel};
}

}  // namespace tenslet::detail
