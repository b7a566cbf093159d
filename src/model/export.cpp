// `export_onnx`: traces a function and translates it with onnx/export/. A graph with a dynamic batch is then run as a
// Model at other batch sizes, and compared with the function, before it is written.

#include "tenslet/export.h"

#include <algorithm>

#include "base/fail.h"
#include "core/trace.h"
#include "io/quoting.h"
#include "model/state.h"
#include "onnx/export/batches.h"
#include "onnx/export/dynamic_batch.h"
#include "onnx/export/pruning.h"
#include "onnx/export/translation.h"
#include "onnx/format/writer.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/nn/module.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;
using namespace detail::exporting;
using Names = std::vector<std::string>;

/// The batch size of the third trace. It is prime, and above the bounds that functions commonly use, as in `x[:32]`.
constexpr std::int64_t least_distant_size = 37;

Names names_of(std::string_view role, Names given, std::size_t count) {
  if (given.empty()) {
    while (given.size() < count) given.push_back(count == 1 ? std::string(role) : text("{}_{}", role, given.size()));
  }
  if (given.size() != count) fail<ArgumentError>("export: expected {} {}_names, got {}", count, role, given.size());
  return given;
}

/// Whether two results differ by no more than rounding in another order explains.
bool agree(const Tensor& expected, const Tensor& actual, double tolerance) {
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape()) return false;
  if (!is_floating(expected.dtype()) || expected.size() == 0) return same_contents(expected, actual);
  const Tensor wanted = expected.astype(DType::float64);
  const Tensor bound = (max(where(isfinite(wanted), abs(wanted), 0)) + tolerance) * tolerance;
  return all((abs(wanted - actual) <= bound) | (wanted == actual) | (isnan(wanted) & isnan(actual))).item<bool>();
}

double tolerance_of(const Trace& trace) {
  const auto is_half = [](const TracedValue& value) { return is_floating(value.dtype) && itemsize(value.dtype) == 2; };
  return std::ranges::any_of(trace.values, is_half) ? 5e-2 : 1e-3;
}

/// Declares an output's extent as unknown if these shapes contradict it, as they may for `x[3:]`.
void loosen(std::vector<onnx::Declaration>& outputs, const std::vector<Shape>& shapes, std::int64_t batch_size) {
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    auto& shape = outputs[index].shape;
    for (std::size_t axis = 0; shape && axis < shape->size(); ++axis) {
      Dimension& dimension = (*shape)[axis];
      if (dimension.extent.value_or(batch_size) != shapes[index][axis]) dimension = {};
    }
  }
}

std::vector<Shape> shapes_of(const Trace& trace) {
  std::vector<Shape> shapes;
  shapes.reserve(trace.outputs.size());
  for (const ValueId output : trace.outputs) shapes.push_back(trace.values[output].shape);
  return shapes;
}

struct NamedGraph {
  onnx::Graph graph = {};
  onnx::ValueNames names;
};

class Exporter {
 public:
  Exporter(const exporting::Function& function, const TensorList& examples, const ExportOptions& options)
      : function_(function),
        examples_(examples),
        options_(options),
        input_names_(names_of("input", options.input_names, examples.size())) {}

  onnx::SourceModel with_fixed_shapes() {
    const Trace trace = first_trace(examples_);
    return model_of(translated(trace).graph);
  }

  onnx::SourceModel with_dynamic_batch() {
    const Batches batches(examples_, options_);
    // At a size of 1 the batch could not be told from an axis that broadcasts.
    const std::int64_t size = std::max<std::int64_t>(batches.example_size(), 2);
    Trace trace = size == batches.example_size() ? first_trace(examples_)
                                                 : at_size(size, [&] { return first_trace(batches.of_size(size)); });
    const auto trace_at = [&](std::int64_t other) {
      return at_size(other, [&] { return record(function_, batches.of_size(other), options_.parameters); });
    };
    Trace next = trace_at(size + 1);
    const std::int64_t third_size = 2 * size + 3;
    const std::int64_t distant_size =
        third_size < least_distant_size && takes(batches, least_distant_size) ? least_distant_size : third_size;
    Trace distant = trace_at(distant_size);
    // What differs only at the distant size has to be unfolded in all three.
    for (Trace* const other : {&next, &distant, &next}) unfold_differences(trace, *other);
    NamedGraph first = translated(trace);
    Builder builder(first.graph, first.names);
    generalize(builder, translated(next).graph, translated(distant).graph,
               batches.source(input_names_, size, distant_size));
    onnx::SourceModel source = model_of(std::move(first.graph));

    const Model model = ModelAccess::make(source, "export", {.compile = false});
    Shape sizes{third_size};
    if (takes(batches, 1)) sizes.push_back(1);
    loosen(source.graph.outputs, shapes_of(distant), distant_size);
    for (const std::int64_t other : sizes)
      loosen(source.graph.outputs, verified(model, batches, other, tolerance_of(trace)), other);
    return source;
  }

 private:
  /// Says which size a ShapeError is about, since it is not one that the caller chose.
  template <class Work>
  static std::invoke_result_t<Work> at_size(std::int64_t size, const Work& work) {
    try {
      return work();
    } catch (const ShapeError& error) {
      fail<ArgumentError>("export: the batch cannot be dynamic, since a batch of {} fails: {}", size, error.what());
    }
  }

  /// Whether the function runs at this batch size. It may need several samples, or have a table with a row for each.
  bool takes(const Batches& batches, std::int64_t size) const {
    try {
      function_(batches.of_size(size));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  Trace first_trace(const TensorList& inputs) {
    Trace trace = record(function_, inputs, options_.parameters);
    if (trace.outputs.empty()) fail<ArgumentError>("export: expected the function to return a tensor, got none");
    output_names_ = names_of("output", options_.output_names, trace.outputs.size());
    const auto reserve = [&](const std::string& name) {
      if (name.empty()) fail<ArgumentError>("export: expected names that are not empty");
      if (!reserved_.reserve(name)) {
        fail<ArgumentError>("export: expected distinct names for the inputs, outputs and parameters, got {} twice",
                            in_quotes(name));
      }
    };
    std::ranges::for_each(input_names_, reserve);
    std::ranges::for_each(output_names_, reserve);
    for (const auto& [name, tensor] : options_.parameters) reserve(name);
    return trace;
  }

  NamedGraph translated(const Trace& trace) const {
    NamedGraph result{.names = reserved_};
    Builder builder(result.graph, result.names);
    translate(trace, input_names_, output_names_, builder);
    return result;
  }

  onnx::SourceModel model_of(onnx::Graph graph) const {
    graph.name = "main";
    prune(graph);
    return {.opsets = {{"", opset}}, .producer = "tenslet", .metadata = options_.metadata, .graph = std::move(graph)};
  }

  /// The shapes of the function's results at a batch size, once the graph has given the same results.
  std::vector<Shape> verified(const Model& model, const Batches& batches, std::int64_t size, double tolerance) const {
    const TensorList inputs = batches.of_size(size);
    TensorDict named;
    for (std::size_t index = 0; index < inputs.size(); ++index) named[input_names_[index]] = inputs[index].cpu().copy();
    const TensorList expected = at_size(size, [&] { return function_(inputs); });
    TensorDict actual;
    try {
      actual = model.run(named);
    } catch (const Error& error) {
      fail<ArgumentError>("export: the batch cannot be dynamic, since the graph fails at a batch of {}: {}", size,
                          error.what());
    }
    for (std::size_t index = 0; index < output_names_.size(); ++index) {
      const std::string& name = output_names_[index];
      if (expected.size() == output_names_.size() && agree(expected[index].cpu(), actual.at(name), tolerance)) continue;
      fail<ArgumentError>(
          "export: the batch cannot be dynamic, since at a batch of {} the graph and the function differ in {}; the "
          "function treats that size in a way of its own, as squeezing every axis of extent 1 does",
          size, in_quotes(name));
    }
    std::vector<Shape> shapes;
    for (const Tensor& result : expected) shapes.push_back(result.shape());
    return shapes;
  }

  const exporting::Function& function_;
  const TensorList& examples_;
  const ExportOptions& options_;
  Names input_names_;
  Names output_names_;
  onnx::ValueNames reserved_;
};

/// Runs `work` with a module in evaluation mode. A destructor could not set the modes back, since that may throw.
void while_evaluating(nn::Module& root, FunctionRef<void()> work) {
  std::vector<std::pair<nn::Module*, bool>> modes;
  for (nn::Module* module : root.modules()) modes.emplace_back(module, module->training());
  // Parents come first, since setting one sets its children too.
  const auto restore = [&] {
    for (const auto& [module, mode] : modes) {
      if (module->training() != mode) module->train(mode);
    }
  };
  try {
    root.eval();
    work();
  } catch (...) {
    restore();
    throw;
  }
  restore();
}

}  // namespace

void export_onnx(const std::function<TensorList(const TensorList&)>& function, const TensorList& examples,
                 const std::filesystem::path& path, const ExportOptions& options) {
  if (active_tracer != nullptr) active_tracer->abandon("exports a model");
  if (!function) fail<ArgumentError>("export: expected a function, got an empty one");
  if (!options.dynamic_batch && !options.batch_axes.empty())
    fail<ArgumentError>("export: expected dynamic_batch with batch_axes");
  const NoGrad no_grad;
  Exporter exporter(function, examples, options);
  onnx::write_onnx(options.dynamic_batch ? exporter.with_dynamic_batch() : exporter.with_fixed_shapes(), path,
                   {.op = "export"});
}

void export_onnx(nn::Module& module, const TensorList& examples, const std::filesystem::path& path,
                 const ExportOptions& options) {
  if (examples.size() != 1) {
    fail<ArgumentError>(
        "export: expected one example for a module's forward, got {}; export a function that calls the module",
        examples.size());
  }
  ExportOptions named = options;
  for (const auto& [name, tensor] : module.state_dict()) named.parameters[name] = tensor;
  while_evaluating(module, [&] {
    export_onnx([&](const TensorList& inputs) { return TensorList{module(inputs[0])}; }, examples, path, named);
  });
}

}  // namespace tenslet
