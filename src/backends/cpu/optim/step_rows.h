#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tenslet/dtype.h"

namespace tenslet::detail {

/// Contiguous elements of one dtype. The parameter and the state, of which any that is unused is null, are updated in
/// place.
struct StepRow {
  std::byte* parameter;
  const std::byte* gradient;
  std::array<std::byte*, 3> state;
  std::int64_t count;
};

/// What a step multiplies by, worked out once for a call.
struct StepFactors {
  /// 1, or -1 to maximize.
  double gradient_sign = 1;
  /// The L2 penalty: this times the parameter is added to the gradient.
  double weight_decay = 0;
  /// The learning rate; for Adam, with the first moment's bias correction.
  double step_size = 0;

  // SGD.

  double momentum = 0;
  double undamped = 1;
  bool nesterov = false;
  bool first = false;

  // Adam.

  double shrinkage = 1;
  double beta1 = 0;
  double beta2 = 0;
  /// The second moment's bias correction, `1 / sqrt(1 - beta2^step)`.
  double root_correction = 1;
  double eps = 0;
};

using StepRowFunction = void (*)(const StepRow& row, const StepFactors& factors);

struct StepRowFunctions {
  StepRowFunction sgd;
  StepRowFunction adam;
};

/// The code for the target in use, for float32 or float64. An element's bits do not depend on its place in a row.
StepRowFunctions find_step_rows(DType lane);

}  // namespace tenslet::detail
