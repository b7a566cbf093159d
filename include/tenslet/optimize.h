#pragma once

#include <cstdint>
#include <vector>

#include "tenslet/model.h"

namespace tenslet {

enum class Quantization : std::uint8_t {
  none,
  /// Weights become 8-bit integers, with a scale for each channel.
  int8,
  /// Weights are stored as float16, and the arithmetic stays float32.
  float16,
};

struct OptimizeOptions {
  Quantization quantize = Quantization::none;
  /// For int8: typical inputs, from which the ranges of the activations are fixed, so that convolutions run on integers
  /// too. Without any, matrix products find their input's range at each run, and other operators only store integers.
  std::vector<TensorDict> calibration = {};
};

/// A new model of standard ONNX operators, to run or to save. Its constants are folded, batch normalisations, scales
/// and biases are merged into the convolutions before them, and nodes that do nothing are gone. It shares nothing with
/// the old one, and has its opset and its notes. Throws ArgumentError for calibration that cannot be used.
Model optimize(const Model& model, const OptimizeOptions& options = {});

}  // namespace tenslet
