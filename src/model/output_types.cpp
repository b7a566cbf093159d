#include "model/output_types.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/trace.h"
#include "onnx/program.h"
#include "tenslet/creation.h"

namespace tenslet::detail {
namespace {

/// The extents that are tried for an input's first axis and for its others, where they are dynamic.
struct Trial {
  std::int64_t first;
  std::int64_t others;
};

/// Extents of 1 come last, since a Squeeze may drop them. The larger suit deep networks for images and for sound.
constexpr auto trials = std::to_array<Trial>({{2, 64}, {1, 64}, {2, 2}, {1, 224}, {1, 256}, {1, 1}});

/// The most by which dynamic axes multiply an input's size.
constexpr std::int64_t most_growth = std::int64_t{1} << 20U;

std::optional<Shape> shape_for(const onnx::Declaration& input, Trial trial) {
  if (!input.shape) return std::nullopt;
  Shape shape;
  std::int64_t growth = 1;
  for (const Dimension& axis : *input.shape) {
    const bool is_like_first = shape.empty() || (!axis.name.empty() && axis.name == input.shape->front().name);
    shape.push_back(axis.extent.value_or(is_like_first ? trial.first : trial.others));
    if (!axis.extent) growth *= shape.back();
    if (growth > most_growth) return std::nullopt;
  }
  return shape;
}

/// The slots of a finished run; nothing if the model refuses these extents.
std::optional<std::vector<Tensor>> try_run(const onnx::Program& program, Trial trial) {
  std::vector<Tensor> slots = program.constants();
  try {
    for (const auto& [declaration, slot, is_required] : program.inputs()) {
      if (!is_required) continue;
      const std::optional<Shape> shape = shape_for(*declaration, trial);
      if (!shape || !declaration->dtype) return std::nullopt;
      slots[slot] = zeros({}, *declaration->dtype).broadcast_to(*shape);
    }
    program.run(slots);
  } catch (const Error&) {
    return std::nullopt;
  }
  return slots;
}

bool has_loop(const std::vector<onnx::Step>& steps) {
  return std::ranges::any_of(steps, [](const onnx::Step& step) {
    return step.op->name == "Loop" || std::ranges::any_of(step.subgraphs, has_loop, &onnx::Block::steps);
  });
}

}  // namespace

void complete_output_types(onnx::SourceModel& model) {
  std::vector<onnx::Declaration>& outputs = model.graph.outputs;
  if (std::ranges::all_of(outputs, [](const auto& output) { return output.dtype && output.shape; })) return;
  const Untraced untraced;
  const onnx::Program program(model, "Model");
  if (has_loop(program.steps())) return;
  for (const Trial trial : trials) {
    const std::optional<std::vector<Tensor>> slots = try_run(program, trial);
    if (!slots) continue;
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const Tensor& result = (*slots)[program.outputs()[index]];
      if (!outputs[index].dtype) outputs[index].dtype = result.dtype();
      if (!outputs[index].shape) outputs[index].shape.emplace(result.shape().size());
    }
    return;
  }
}

}  // namespace tenslet::detail
