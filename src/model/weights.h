#pragma once

#include <string>
#include <vector>

#include "onnx/format/source.h"
#include "onnx/runtime/program.h"

namespace tenslet::detail {

/// A constant of a model that training may change.
struct Weight {
  /// The name of its initializer, or of its Constant's output. Subgraphs and functions may repeat one.
  std::string name;
  /// The source model's own tensor.
  Tensor stored;
  /// More than one if it belongs to a function that is called more than once.
  std::vector<onnx::Slot> slots = {};
  /// What the layers that use it are called, which `name_layers` finds.
  std::vector<std::string> layer_names = {};
};

/// Whether the step only rearranges or passes on its first input, as Reshape and Transpose do.
bool rearranges(const onnx::ProgramStep& step);

/// Tells the weights of a model from its other constants by how its program uses them. They are in the file's order.
std::vector<Weight> find_weights(const onnx::SourceModel& source, const onnx::Program& program);

}  // namespace tenslet::detail
