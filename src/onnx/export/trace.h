#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tenslet/attributes.h"
#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

// The ops that a function ran, in SSA form: each step makes new values. ONNX has no views and no in-place writes, so
// the trace is functionalized: a view is an ordinary step, and a write becomes a step that makes an updated copy.

namespace tenslet::detail::exporting {

using ValueId = std::size_t;

/// What a value depends on. A step's results take the greatest among its inputs.
enum class Origin : std::uint8_t { constant, parameter, input };

struct TracedValue {
  DType dtype = DType::float32;
  Shape shape = {};
  Origin origin = Origin::constant;
  /// The elements of a parameter itself, and of a constant that is written as such rather than computed.
  Tensor contents = {};
  /// Set for a parameter whose name is known.
  std::string name = {};
  /// Whether a step makes it.
  bool is_computed = false;
};

/// Besides ops there are "positions", the row-major number of each element of its input, and "overwrite", which is its
/// first input with the third stored at the positions that the second gives.
struct TracedOp {
  std::string_view op;
  Attributes attributes = {};
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  /// The dtype that the op computes in.
  DType dtype = DType::float32;
};

struct Trace {
  std::vector<TracedValue> values;
  std::vector<TracedOp> steps;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

using Function = std::function<TensorList(const TensorList&)>;

/// Runs the function on copies of the inputs. Throws ArgumentError if it does what no graph can repeat.
Trace record(const Function& function, const TensorList& inputs, const TensorDict& parameters);

/// Whether the dtypes, the shapes and the bits of the elements are the same.
bool same_contents(const Tensor& first, const Tensor& second);

}  // namespace tenslet::detail::exporting
