#include "tenslet/optimize.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "io/quoting.h"
#include "model/state.h"
#include "onnx/format/extraction.h"
#include "onnx/rewrite/rewrites.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

using namespace detail;

constexpr std::string_view op = "optimize";

/// The first version in which an initializer need not be an input too.
constexpr std::int64_t least_ir_version = 4;

/// Each range includes zero, which padding has to be exactly.
rewrite::Ranges calibrate(const onnx::SourceModel& source, const std::vector<std::string>& names,
                          const std::vector<TensorDict>& samples) {
  std::vector<onnx::Declaration> outputs;
  outputs.reserve(names.size());
  for (const std::string& name : names) outputs.push_back({name});
  const Model observed = ModelAccess::make(onnx::extracted(source, std::move(outputs)), op, {.compile = false});
  rewrite::Ranges ranges;
  for (const TensorDict& sample : samples) {
    for (const auto& [name, values] : observed.run(sample)) {
      if (values.size() == 0) continue;
      const auto low = min(values).item<float>();
      const auto high = max(values).item<float>();
      if (!std::isfinite(low) || !std::isfinite(high))
        fail<ArgumentError>("{}: a sample for calibration makes {} infinite or NaN", op, in_quotes(name));
      rewrite::Range& range = ranges[name];
      range = {std::min(range.low, low), std::max(range.high, high)};
    }
  }
  return ranges;
}

void copy_tensors(onnx::Graph& graph);

void copy_tensors(std::vector<onnx::Attribute>& attributes) {
  for (onnx::Attribute& attribute : attributes) {
    if (auto* const tensor = std::get_if<Tensor>(&attribute.value)) *tensor = tensor->copy();
    if (auto* const graph = std::get_if<std::shared_ptr<onnx::Graph>>(&attribute.value)) {
      *graph = std::make_shared<onnx::Graph>(**graph);
      copy_tensors(**graph);
    }
  }
}

void copy_tensors(onnx::Graph& graph) {
  for (onnx::Initializer& initializer : graph.initializers) initializer.value = initializer.value.copy();
  for (onnx::Node& node : graph.nodes) copy_tensors(node.attributes);
}

}  // namespace

Model optimize(const Model& model, const OptimizeOptions& options) {
  if (!options.calibration.empty() && options.quantize != Quantization::int8)
    fail<ArgumentError>("{}: calibration is for int8 alone", op);
  const NoGrad no_grad;
  const ModelState& state = ModelAccess::state(model);
  onnx::SourceModel source = onnx::sorted(state.source);
  source.ir_version = std::max(source.ir_version, least_ir_version);

  std::vector<std::string> calibrated;
  rewrite::edit_graphs(source, [&](rewrite::Editor& editor) {
    rewrite::fold_constants(editor);
    rewrite::fold_into_convolutions(editor);
    if (editor.is_main() && !options.calibration.empty()) calibrated = rewrite::values_to_calibrate(editor);
  });
  const rewrite::Ranges ranges = calibrate(source, calibrated, options.calibration);
  rewrite::edit_graphs(source, [&](rewrite::Editor& editor) {
    if (options.quantize == Quantization::int8) rewrite::quantize_to_int8(editor, ranges);
    if (options.quantize == Quantization::float16) rewrite::narrow_to_float16(editor);
  });
  source.training_notes.clear();
  copy_tensors(source.graph);
  for (onnx::Function& function : source.functions) {
    copy_tensors(function.defaults);
    for (onnx::Node& node : function.nodes) copy_tensors(node.attributes);
  }
  return ModelAccess::make(std::move(source), op, state.options);
}

}  // namespace tenslet
