#pragma once

#include "tenslet/tensor.h"

// Gradient clipping, in place. Parameters without a gradient are skipped, and a refused call changes nothing.

namespace tenslet::nn::utils {

struct ClipGradNormOptions {
  /// Above 0; infinity gives the greatest magnitude.
  double norm_type = 2;
  /// Throws AutogradError if the norm is NaN or infinite. Only this option waits for a device.
  bool error_if_nonfinite = false;
};

/// Scales the gradients so that their norm, taken as one vector, is at most `max_norm`. Returns the norm that they had,
/// as float32, or as float64 if any gradient has that precision.
Tensor clip_grad_norm_(const TensorList& parameters, double max_norm, const ClipGradNormOptions& options = {});

/// Brings each element of the gradients into `[-clip_value, clip_value]`.
void clip_grad_value_(const TensorList& parameters, double clip_value);

}  // namespace tenslet::nn::utils
