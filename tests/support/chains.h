#pragma once

#include <tenslet/op_attributes.h>
#include <tenslet/registry.h>

#include "core/call.h"
#include "ops/chain_op.h"

namespace tenslet::testing {

/// Runs elementwise ops one by one, and records them as a chain.
class ChainRecorder {
 public:
  explicit ChainRecorder(const TensorList& inputs) : inputs_(inputs), values_(inputs) { detail::register_chain(); }

  /// Returns the number of the result. A step that the op refuses throws, and is not recorded.
  std::size_t add(std::string_view name, const detail::SmallVector<std::size_t, 3>& operands,
                  const Attributes& attributes = {}) {
    const OpDef& op = KernelRegistry::global().op(name);
    TensorList inputs;
    for (const std::size_t operand : operands) inputs.push_back(values_[operand]);
    const DType kernel_dtype = detail::Call(op, attributes, inputs).kernel_dtype();
    values_.push_back(apply(op, attributes, inputs)[0]);
    chain_.steps.push_back(detail::chain_step(op, kernel_dtype, attributes, values_.back().dtype()));
    chain_.steps.back().operands = operands;
    return values_.size() - 1;
  }

  std::size_t cast(std::size_t operand, DType dtype) { return add("copy", {operand}, CopyAttributes{dtype, false}); }

  const TensorList& values() const { return values_; }
  const detail::ChainAttributes& chain() const { return chain_; }
  Tensor fused() const { return apply(detail::elementwise_chain_op, chain_, inputs_)[0]; }

 private:
  TensorList inputs_;
  TensorList values_;
  detail::ChainAttributes chain_;
};

}  // namespace tenslet::testing
