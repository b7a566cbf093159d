#pragma once

#include "bindings.h"

namespace tenslet::python {

/// Binds what Python's layers share with the C++ ones: checks of options, initialisation rules and forward functions.
void bind_layers(nb::module_& module);
/// Binds `_Callable`, the base class of Module.
void bind_module_call(nb::module_& module);

}  // namespace tenslet::python
