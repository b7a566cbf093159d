#pragma once

#include <span>
#include <string_view>

#include "backends/gpu/runtime/source.h"
#include "base/chain_attributes.h"
#include "tenslet/kernel_call.h"

// Elementwise ops as source text. A formula is the `evaluate` function of kernels/map.cl, for one op or a chain of
// them.

namespace tenslet::detail::gpu {

struct ElementwiseOp;

/// Null if the op has no expression for this kind of dtype.
const ElementwiseOp* find_elementwise_op(std::string_view op, DType dtype);

/// Whether the op has ParameterAttributes.
bool has_parameter(const ElementwiseOp& op);

/// The formula of one op, on values of its kernel dtype. The other two arguments are those that its shape rule has for
/// that.
const Code& formula_of(const ElementwiseOp& op, DType kernel_dtype, DType result, std::size_t input_count);

/// The kernel of every such op. Its data is the ElementwiseOp.
void run_elementwise_op(const KernelCall& call);

/// The formula of steps whose ops are "copy" or have an ElementwiseOp, on values of the given dtypes. Each step
/// converts and rounds as an eager call does. It reads a parameter for each step that has one, in that step's kernel
/// dtype.
const Code& chain_formula(std::span<const ChainStep> steps, std::span<const DType> inputs);

/// The formula that returns its one input.
const Code& identity_formula();

}  // namespace tenslet::detail::gpu
