
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "paths.h"
#include "tenslet/export.h"

namespace tenslet::python {
namespace {

using Names = std::vector<std::string>;

/// Runs the user's function. A Python ShapeError at a trial batch size is rethrown as the C++ class, which the exporter
/// catches and explains. One at the examples' own shapes keeps its Python traceback.
TensorList run_body(nb::handle body, const TensorList& inputs, const TensorList& examples) {
  try {
    return nb::cast<TensorList>(body(inputs));
  } catch (const nb::python_error& error) {
    const auto same_shape = [](const Tensor& first, const Tensor& second) { return first.shape() == second.shape(); };
    if (std::ranges::equal(inputs, examples, same_shape)) throw;
    if (!error.matches(nb::module_::import_("tenslet._core").attr("ShapeError"))) throw;
    throw ShapeError(nb::str(error.value()).c_str());
  }
}

/// `body` takes a list of tensors, and gives another. Without `batch_axes` the shapes are fixed.
void export_function(nb::handle body, const TensorList& examples, nb::handle path, Names input_names,
                     Names output_names, const std::optional<std::vector<std::optional<std::int64_t>>>& batch_axes,
                     std::map<std::string, std::string> metadata,
                     const std::vector<std::pair<std::string, Tensor>>& parameters) {
  ExportOptions options{.input_names = std::move(input_names),
                        .output_names = std::move(output_names),
                        .dynamic_batch = batch_axes.has_value(),
                        .metadata = std::move(metadata)};
  if (batch_axes) options.batch_axes = *batch_axes;
  for (const auto& [name, tensor] : parameters) options.parameters[name] = tensor;
  export_onnx([&](const TensorList& inputs) { return run_body(body, inputs, examples); }, examples, to_path(path),
              options);
}

}  // namespace

void bind_export(nb::module_& module) {
  module.def("_export_onnx", export_function, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(),
             nb::sig("def _export_onnx(body: Any, examples: list[Tensor], path: Any, input_names: list[str], "
                     "output_names: list[str], batch_axes: list[int | None] | None, metadata: dict[str, str], "
                     "parameters: list[tuple[str, Tensor]], /) -> None"));
}

}  // namespace tenslet::python
