#pragma once

#include <string>
#include <vector>

#include "support/finite_differences.h"
#include "support/layouts.h"

namespace tenslet::testing {

/// Which real dtypes an op takes. It must refuse the others with a DTypeError.
enum class Takes : std::uint8_t { all, numeric, floating, bits, integer };

/// One way to call an op. op_table_test.cpp runs it over every dtype, layout and SIMD target against the reference
/// kernels, and checks its first and second derivatives. Every registered op needs a row.
struct OpRow {
  /// The op's name in the registry, and after a space whatever tells its rows apart.
  std::string name;
  /// How many tensors of one shape the function gets.
  std::size_t arity;
  TensorFunction function;
  Takes takes = Takes::all;
  Domain domain = {.extremes = true};
  /// The allowed difference from the reference, in units of the dtype's epsilon.
  double ulps = 0;
  std::size_t least_rank = 0;
  bool needs_elements = false;
  /// The result is a function of the inputs' values that has a gradient, if it is floating.
  bool differentiable = true;
  /// Complex numbers count as numeric and as floating. Otherwise they must be refused.
  bool takes_complex = true;
};

const std::vector<OpRow>& op_table();

}  // namespace tenslet::testing
