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

/// A longer chain is cut in two. The bound lets the kernel plan on the stack.
inline constexpr std::size_t max_chain_steps = 32;

/// One elementwise op of a chain.
struct ChainStep {
  /// The name of an op that `can_chain` accepts.
  std::string op = {};
  /// The dtype that its kernel is looked up under, and the dtype of its result.
  DType kernel_dtype = DType::float32;
  DType dtype = DType::float32;
  /// The value of its ParameterAttributes, if it has them.
  double parameter = 0;
  /// Where the backend lists its kernel, which spares each run a search by name. A copy has none.
  std::optional<std::size_t> kernel = std::nullopt;
  /// Its inputs, where the chain's inputs are numbered first, and then the results of the steps.
  SmallVector<std::size_t, 3> operands = {};

  auto fields() const { return std::tie(op, kernel_dtype, dtype, parameter, operands); }
};

/// For "elementwise_chain", whose one output is the result of the last step, in the shape that all inputs broadcast to.
struct ChainAttributes {
  std::vector<ChainStep> steps = {};
  /// Strides whose magnitudes give the output's memory order. Without them it takes the inputs' order.
  Strides order = {};

  auto fields() const { return std::tie(steps, order); }
};

}  // namespace tenslet::detail
