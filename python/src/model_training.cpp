// The methods of Model that train it, cut it and save it. tenslet/_model.py makes a Module of it, and documents them.

#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "casters.h"
#include "interpreter_lock.h"
#include "model.h"
#include "paths.h"
#include "tenslet/model.h"

namespace tenslet::python {
namespace {

using detail::fail;

Model with_outputs(const Model& model, nb::handle names) {
  constexpr std::string_view op = "Model.with_outputs";
  if (nb::isinstance<nb::str>(names)) return model.with_outputs({to_name(op, names)});
  if (!nb::isinstance<nb::iterable>(names))
    fail<DTypeError>("{}: expected a name or a list of names, got {}", op, nb::inst_name(names).c_str());
  std::vector<std::string> listed;
  for (const nb::handle name : names) listed.push_back(to_name(op, name));
  return model.with_outputs(listed);
}

nb::list named_parameters(const Model& model) {
  nb::list pairs;
  for (const auto& [name, tensor] : model.named_parameters())
    pairs.append(nb::make_tuple(from_name(name), from_tensor(tensor)));
  return pairs;
}

void save(const Model& model, nb::handle path, bool external_data) {
  if (!is_path(path)) fail<DTypeError>("Model.save: expected a path, got {}", nb::inst_name(path).c_str());
  const std::filesystem::path destination = to_path(path);
  without_gil([&] { model.save(destination, {.external_data = external_data}); });
}

}  // namespace

nb::typed<nb::list, nb::str> from_names(const std::vector<std::string>& names) {
  nb::list list;
  for (const std::string& name : names) list.append(from_name(name));
  return list;
}

void bind_model_training(nb::class_<Model>& kind) {
  kind.def("named_parameters", named_parameters, nb::sig("def named_parameters(self) -> list[tuple[str, Tensor]]"))
      .def_prop_rw(
          "training", [](const Model& model) { return model.training(); },
          [](Model& model, bool mode) { model.train(mode); })
      .def("freeze", [](Model& model, nb::handle pattern) { model.freeze(to_name("Model.freeze", pattern)); })
      .def("unfreeze", [](Model& model, nb::handle pattern) { model.unfreeze(to_name("Model.unfreeze", pattern)); })
      .def_prop_ro("value_names", [](const Model& model) { return from_names(model.value_names()); })
      .def("with_outputs", with_outputs)
      .def("save", save);
}

}  // namespace tenslet::python
