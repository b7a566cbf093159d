// The methods of Model that train it, cut it and save it.

#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "casters.h"
#include "interpreter_lock.h"
#include "io/quoting.h"
#include "model.h"
#include "paths.h"
#include "tenslet/model.h"

namespace tenslet::python {
namespace {

using namespace nb::literals;
using detail::fail;

template <class Names>
nb::typed<nb::list, nb::str> from_names(const Names& names) {
  nb::list list;
  for (const std::string& name : names) list.append(from_name(name));
  return list;
}

Model with_outputs(const Model& model, nb::handle names) {
  constexpr std::string_view op = "Model.with_outputs";
  if (nb::isinstance<nb::str>(names)) return model.with_outputs({to_name(op, names)});
  if (!nb::isinstance<nb::iterable>(names))
    fail<DTypeError>("{}: expected a name or a list of names, got {}", op, nb::inst_name(names).c_str());
  std::vector<std::string> listed;
  for (const nb::handle name : names) listed.push_back(to_name(op, name));
  return model.with_outputs(listed);
}

TensorDict to_state(nb::handle mapping) {
  if (!nb::hasattr(mapping, "items"))
    fail<DTypeError>("load_state_dict: expected a dict of tensors, got {}", nb::inst_name(mapping).c_str());
  TensorDict tensors;
  for (const nb::handle item : nb::list(mapping.attr("items")())) {
    const std::string key = to_name("load_state_dict", item[0]);
    try {
      tensors[key] = to_tensor(item[1]);
    } catch (const DTypeError& error) {
      fail<DTypeError>("load_state_dict: cannot make a tensor of {}: {}", detail::in_quotes(key), error.what());
    }
  }
  return tensors;
}

nb::object from_keys(const nn::IncompatibleKeys& keys) {
  const nb::object kind = nb::module_::import_("tenslet.nn._module").attr("IncompatibleKeys");
  return kind(from_names(keys.missing_keys), from_names(keys.unexpected_keys));
}

void bind_state(nb::class_<Model>& kind) {
  kind.def("parameters", &Model::parameters,
           "The weights, frozen ones included, for an optimizer. A change to one is a change to the model.")
      .def(
          "named_parameters",
          [](const Model& model) {
            nb::list pairs;
            for (const auto& [name, tensor] : model.named_parameters())
              pairs.append(nb::make_tuple(from_name(name), from_tensor(tensor)));
            return pairs;
          },
          nb::sig("def named_parameters(self) -> list[tuple[str, Tensor]]"),
          "Pairs of a weight's name in the file and its parameter.")
      .def(
          "state_dict",
          [](const Model& model) {
            nb::typed<nb::dict, nb::str, Tensor> tensors;
            for (const auto& [name, tensor] : model.state_dict()) tensors[from_name(name)] = from_tensor(tensor);
            return tensors;
          },
          "The parameters by name, detached. They share storage with the model's.")
      .def(
          "load_state_dict",
          [](Model& model, nb::handle tensors, bool strict) {
            return from_keys(model.load_state_dict(to_state(tensors), {strict}));
          },
          "state_dict"_a, "strict"_a = true,
          nb::sig("def load_state_dict(self, state_dict: Mapping[str, _Operand], strict: bool = True) "
                  "-> tuple[list[str], list[str]]"),
          "Copies the tensors into the parameters. Returns the missing and the unexpected keys, which are an error if "
          "`strict`.")
      .def(
          "check_state_dict",
          [](const Model& model, nb::handle tensors, bool strict) {
            return from_keys(model.check_state_dict(to_state(tensors), {strict}));
          },
          "state_dict"_a, "strict"_a = true,
          nb::sig("def check_state_dict(self, state_dict: Mapping[str, _Operand], strict: bool = True) "
                  "-> tuple[list[str], list[str]]"),
          "Raises or returns as `load_state_dict` would, and changes nothing.")
      .def("zero_grad", &Model::zero_grad, "set_to_none"_a = true,
           "Clears the parameters' gradients, to None or else to zeros.");
}

}  // namespace

void bind_model_training(nb::class_<Model>& kind) {
  bind_state(kind);
  // A method that returns its own model gives the Python object that is there already.
  constexpr auto itself = nb::rv_policy::none;
  kind.def_prop_ro("training", &Model::training, "Whether `run` records gradients for the parameters.")
      .def("train", &Model::train, "mode"_a = true, itself,
           "Makes `run` record gradients for the parameters, and returns the model. Batch normalisation keeps its "
           "stored statistics.")
      .def("eval", &Model::eval, itself,
           "Makes `run` take the parameters for constants, as it does at first, and returns the model.")
      .def(
          "freeze",
          [](Model& model, nb::handle pattern) -> Model& { return model.freeze(to_name("Model.freeze", pattern)); },
          "pattern"_a = "*", itself, nb::sig("def freeze(self, pattern: str = '*') -> Model"),
          "Stops the gradients of the parameter of that name, or of all that match it as a shell's pattern, by "
          "their own name or by that of a layer that uses them, and returns the model. No match is an error.")
      .def(
          "unfreeze",
          [](Model& model, nb::handle pattern) -> Model& { return model.unfreeze(to_name("Model.unfreeze", pattern)); },
          "pattern"_a = "*", itself, nb::sig("def unfreeze(self, pattern: str = '*') -> Model"), "Undoes `freeze`.")
      .def_prop_ro(
          "value_names", [](const Model& model) { return from_names(model.value_names()); },
          "The names of the values that the nodes of the main graph compute, in order.")
      .def("with_outputs", with_outputs, "names"_a,
           nb::sig("def with_outputs(self, names: str | Sequence[str]) -> Model"),
           "A model from the same inputs to these of `value_names`. It has only the nodes that they need, and shares "
           "their parameters with this one.")
      .def(
          "save",
          [](const Model& model, nb::handle path, bool external_data) {
            if (!is_path(path)) fail<DTypeError>("Model.save: expected a path, got {}", nb::inst_name(path).c_str());
            const std::filesystem::path destination = to_path(path);
            without_gil([&] { model.save(destination, {.external_data = external_data}); });
          },
          "path"_a, nb::kw_only(), "external_data"_a = false,
          nb::sig("def save(self, path: _Path, *, external_data: bool = False) -> None"),
          "Writes the model as ONNX, with its current weights. Past 2 GiB, or with `external_data`, the large ones go "
          "to a second file, named as the first with `.data` added.");
}

}  // namespace tenslet::python
