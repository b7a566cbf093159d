#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "tenslet/dtype.h"
#include "tenslet/op_attributes.h"
#include "tenslet/shape.h"

namespace tenslet::detail {

/// A longer chain is split in two. The bound lets the kernel keep its tables on the stack.
inline constexpr std::size_t max_chain_steps = 32;

/// One op in a chain, which is a sequence of elementwise ops fused into one kernel call.
struct ChainStep {
  /// The name of an op that `can_chain` accepts.
  std::string op = {};
  /// The dtype that its kernel is looked up under, and the dtype of its result.
  DType kernel_dtype = DType::float32;
  DType dtype = DType::float32;
  /// The value of its ParameterAttributes, if it has them.
  double parameter = 0;
  /// The index of its kernel in the backend's table, which saves a lookup by name on each run. A copy has none.
  std::optional<std::size_t> kernel = std::nullopt;
  /// Its inputs, as indices into the chain's inputs followed by the steps' results.
  SmallVector<std::size_t, 3> operands = {};

  auto fields() const { return std::tie(op, kernel_dtype, dtype, parameter, operands); }
};

/// For "elementwise_chain", whose one output is the result of the last step, in the shape that all inputs broadcast to.
struct ChainAttributes {
  std::vector<ChainStep> steps = {};
  /// Strides whose magnitudes give the output's memory order. Without them it takes the inputs' order.
  Strides order = {};
  /// What a backend that generates kernels has made of the steps, which saves making it again on each run.
  const void* generated = nullptr;

  auto fields() const { return std::tie(steps, order); }
};

}  // namespace tenslet::detail
