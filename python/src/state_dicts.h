#pragma once

#include <string>
#include <string_view>

#include "base/fail.h"
#include "bindings.h"
#include "tenslet/checkpoint.h"

// State dicts as Python's dicts, for whatever a checkpoint holds.

namespace tenslet::python {

using StateDict = nb::typed<nb::dict, nb::str, Tensor>;

inline StateDict from_state(const TensorDict& state) {
  nb::dict tensors;
  for (const auto& [key, tensor] : state) tensors[nb::cast(key)] = from_tensor(tensor);
  return tensors;
}

/// Calls `visit(key, value)` for each item of a mapping whose keys are strings.
template <class Visit>
void for_each_named(std::string_view op, std::string_view role, nb::handle mapping, Visit visit) {
  if (!nb::isinstance(mapping, nb::module_::import_("collections.abc").attr("Mapping")))
    detail::fail<DTypeError>("{}: expected {} to be a dict, got {}", op, role, nb::inst_name(mapping).c_str());
  for (const nb::handle item : nb::list(mapping.attr("items")())) {
    std::string key;
    if (!nb::try_cast(item[0], key))
      detail::fail<DTypeError>("{}: expected each key of {} to be a str, got {}", op, role, nb::repr(item[0]).c_str());
    visit(key, nb::object(item[1]));
  }
}

inline TensorDict to_state(std::string_view op, nb::handle mapping) {
  TensorDict state;
  for_each_named(op, "the state", mapping,
                 [&](const std::string& key, nb::handle value) { state[key] = to_exact_tensor(value); });
  return state;
}

template <Stateful T>
void def_state_methods(nb::class_<T>& type) {
  type.def(
          "state_dict", [](const T& self) { return from_state(self.state_dict()); },
          "All that is needed to resume, as named tensors.")
      .def(
          "check_state_dict",
          [](const T& self, nb::handle state) { self.check_state_dict(to_state("check_state_dict", state)); },
          "state_dict"_a, "Raises what `load_state_dict` would, and changes nothing.")
      .def(
          "load_state_dict",
          [](T& self, nb::handle state) { self.load_state_dict(to_state("load_state_dict", state)); }, "state_dict"_a,
          "Resumes from a state. One that does not fit changes nothing.");
}

}  // namespace tenslet::python
